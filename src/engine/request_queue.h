#pragma once

#include <condition_variable>
#include <deque>
#include <functional>
#include <memory>
#include <mutex>
#include <stop_token>
#include <vector>

#include "engine/admission.h"
#include "engine/channel.h"
#include "fresco/engine.h"

namespace fresco {

/// One of a job's replies, handed to the batcher to be generated.
struct Ticket {
  std::shared_ptr<const Job> job;
  int reply = 0;
  std::shared_ptr<Channel> channel;
};

/// Starts requests in the order of their arrival. A request for several replies holds one place in the queue, and its
/// further replies yield to others: a free slot goes to the request that has the fewest replies running.
class RequestQueue {
 public:
  RequestQueue(int slots, std::optional<int> max_waiting) : slots_(slots), max_waiting_(max_waiting) {}

  /// Queues one reply for each channel, as one request. The channels are divided evenly among the jobs, in order.
  /// Throws an `Error` of the kind busy if the queue is full.
  void add(std::vector<Job> jobs, std::vector<std::shared_ptr<Channel>> channels);

  /// Blocks until there is a ticket or `stop` is set. Returns whether there is a ticket.
  bool wait(const std::stop_token& stop);
  /// Gives the next ticket, unless `fits` refuses its job. No later request overtakes it then.
  std::optional<Ticket> take(const std::function<bool(const Job&)>& fits);

  [[nodiscard]] Load load() const;

 private:
  /// One request, with a channel for each of its replies.
  struct Order {
    std::deque<std::shared_ptr<const Job>> jobs;  // those with tickets that are not out yet
    int replies_per_job = 1;
    std::vector<std::shared_ptr<Channel>> channels;
    std::uint64_t turn = 0;  // when it arrived, or last got a slot
    int handed_out = 0;
  };
  struct Census {
    Load load;
    int replies = 0;
  };

  void drop_unwanted();
  [[nodiscard]] Census count() const;

  int slots_;
  std::optional<int> max_waiting_;
  mutable std::mutex mutex_;
  std::condition_variable_any arrived_;
  std::deque<Order> orders_;  // both waiting and running orders
  bool is_held_up_ = false;   // whether the last `take` found a ticket that did not fit
  std::uint64_t turns_ = 0;
  std::uint64_t last_served_ = 0;
};

}  // namespace fresco
