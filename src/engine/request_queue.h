#pragma once

#include <condition_variable>
#include <deque>
#include <memory>
#include <mutex>
#include <stop_token>
#include <vector>

#include "engine/admission.h"
#include "engine/channel.h"
#include "fresco/engine.h"

namespace fresco {

/// The right to write one of a job's replies.
struct Ticket {
  std::shared_ptr<const Job> job;
  int reply = 0;
  std::shared_ptr<Channel> channel;
};

/// Requests start in the order of their arrival. One that wants several replies holds one place, and its further
/// replies yield: a free slot goes to the request that has the fewest running.
class RequestQueue {
 public:
  RequestQueue(int slots, std::optional<int> max_waiting) : slots_(slots), max_waiting_(max_waiting) {}

  /// There is a reply for each channel. Throws an `Error` of the kind busy.
  void add(Job job, std::vector<std::shared_ptr<Channel>> channels);

  /// Until there is a ticket, or `stop` is set. Returns whether there is one.
  bool wait(const std::stop_token& stop);
  std::optional<Ticket> take();

  [[nodiscard]] Load load() const;

 private:
  struct Order {
    std::shared_ptr<const Job> job;  // null once all its tickets are out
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
  std::deque<Order> orders_;  // those that run too
  std::uint64_t turns_ = 0;
  std::uint64_t last_served_ = 0;
};

}  // namespace fresco
