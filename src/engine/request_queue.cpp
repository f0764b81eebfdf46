#include "engine/request_queue.h"

#include <algorithm>
#include <ranges>
#include <tuple>

#include "base/error.h"

namespace fresco {
namespace {

constexpr auto kHasTickets = [](const auto& order) { return !order.jobs.empty(); };

}  // namespace

void RequestQueue::add(std::vector<Job> jobs, std::vector<std::shared_ptr<Channel>> channels) {
  Order order{.replies_per_job = static_cast<int>(channels.size() / jobs.size()), .channels = std::move(channels)};
  for (Job& job : jobs) order.jobs.push_back(std::make_shared<const Job>(std::move(job)));
  const std::scoped_lock lock(mutex_);
  drop_unwanted();
  const auto [load, replies] = count();
  const bool must_wait = replies >= slots_ || is_held_up_;
  if (max_waiting_ && must_wait && load.waiting >= *max_waiting_) {
    fail(ErrorKind::busy, "the queue is full, at {} waiting requests; try again later", *max_waiting_);
  }
  order.turn = ++turns_;
  orders_.push_back(std::move(order));
  arrived_.notify_one();
}

bool RequestQueue::wait(const std::stop_token& stop) {
  std::unique_lock lock(mutex_);
  drop_unwanted();
  is_held_up_ = false;  // nothing runs
  return arrived_.wait(lock, stop, [&] { return std::ranges::any_of(orders_, kHasTickets); });
}

std::optional<Ticket> RequestQueue::take(const std::function<bool(const Job&)>& fits) {
  const std::scoped_lock lock(mutex_);
  // The order with the lowest rank goes first. With one slot no request has a reply running, so requests take turns.
  const auto rank = [&](const Order& order) {
    const auto running = std::ranges::count_if(std::views::take(order.channels, order.handed_out), &Channel::live);
    return std::tuple(running, order.turn == last_served_, order.turn);
  };
  auto waiting = orders_ | std::views::filter(kHasTickets);
  const auto order = std::ranges::min_element(waiting, {}, rank);
  is_held_up_ = false;
  if (order == waiting.end()) return {};
  Ticket ticket{order->jobs.front(), order->handed_out % order->replies_per_job, order->channels[order->handed_out]};
  // A cancelled reply ends without a page.
  is_held_up_ = ticket.channel->live() && !fits(*ticket.job);
  if (is_held_up_) return {};
  last_served_ = ++turns_;
  order->turn = last_served_;
  order->handed_out += 1;
  if (order->handed_out % order->replies_per_job == 0) order->jobs.pop_front();
  return ticket;
}

Load RequestQueue::load() const {
  const std::scoped_lock lock(mutex_);
  return count().load;
}

// Drops finished and cancelled orders at once, or they would pile up behind a long request.
void RequestQueue::drop_unwanted() {
  std::erase_if(orders_, [](const Order& order) {
    if (std::ranges::any_of(order.channels, &Channel::live)) return false;
    for (const auto& channel : std::views::drop(order.channels, order.handed_out))
      channel->finish({FinishReason::cancelled});
    return true;
  });
}

// An order counts as running as soon as there is a slot for it, so that the count does not depend on the engine's
// timing. That does not hold while the queue waits for pages.
RequestQueue::Census RequestQueue::count() const {
  Census census;
  for (const Order& order : orders_) {
    const auto live = static_cast<int>(std::ranges::count_if(order.channels, &Channel::live));
    const auto started = std::views::take(order.channels, order.handed_out);
    const bool runs = (census.replies < slots_ && !is_held_up_) || std::ranges::any_of(started, &Channel::live);
    int& tally = runs ? census.load.running : census.load.waiting;
    if (live > 0) tally += 1;
    census.replies += live;
  }
  return census;
}

}  // namespace fresco
