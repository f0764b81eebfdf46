#include "engine/request_queue.h"

#include <gmock/gmock.h>

namespace fresco::test {
namespace {

/// A request is told by the one token of its prompt.
void add(RequestQueue& queue, Token name, int replies) {
  std::vector<std::shared_ptr<Channel>> channels(replies);
  for (auto& channel : channels) channel = std::make_shared<Channel>();
  std::vector<Job> jobs;
  jobs.push_back({.prompt = {{name}}});
  queue.add(std::move(jobs), std::move(channels));
}

/// Starts the next reply, and gives its request's name.
Token start(RequestQueue& queue, bool ends_at_once, Token too_large = 0) {
  const auto fits = [&](const Job& job) { return job.prompt.tokens.front() != too_large; };
  const Ticket ticket = queue.take(fits).value_or(Ticket{});
  if (!ticket.job) return 0;
  if (ends_at_once) ticket.channel->finish({});
  return ticket.job->prompt.tokens.front();
}

TEST(RequestQueueTest, AFreeSlotGoesToTheRequestWithTheFewestReplies) {
  RequestQueue queue(8, {});
  add(queue, 'a', 16);
  for (int i = 0; i < 3; ++i) EXPECT_EQ(start(queue, false), 'a');
  add(queue, 'b', 2);
  add(queue, 'c', 1);
  for (const char name : {'b', 'c', 'b', 'a'}) EXPECT_EQ(start(queue, false), name);
  EXPECT_EQ(queue.load().running, 3);
}

TEST(RequestQueueTest, ARequestThatWaitsForPagesIsNotOvertakenAndFillsTheQueue) {
  RequestQueue queue(8, 2);
  for (const char name : {'a', 'b', 'c'}) add(queue, name, 1);
  for (const char name : {'a', '\0'}) EXPECT_EQ(start(queue, false, 'b'), name);
  EXPECT_EQ(queue.load().waiting, 2);
  EXPECT_THROW(add(queue, 'd', 1), Error);
  for (const char name : {'b', 'c'}) EXPECT_EQ(start(queue, false), name);
}

TEST(RequestQueueTest, OnOneSlotRequestsTakeTurnsAndNoneStarves) {
  RequestQueue queue(1, {});
  add(queue, 'a', 3);
  EXPECT_EQ(start(queue, true), 'a');
  add(queue, 'b', 1);
  add(queue, 'c', 1);
  for (const char name : {'b', 'a', 'c', 'a', '\0'}) EXPECT_EQ(start(queue, true), name);
}

}  // namespace
}  // namespace fresco::test
