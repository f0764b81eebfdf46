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

/// A job, to be run once for each channel.
struct Order {
  Job job;
  std::vector<std::shared_ptr<Channel>> channels;
};

/// First come, first served. An order holds its place only while someone waits for it.
class RequestQueue {
 public:
  explicit RequestQueue(std::optional<int> max_waiting) : max_waiting_(max_waiting) {}

  /// Throws an `Error` of the kind busy.
  void add(Order order);

  /// Waits for an order, which counts as running from then on. Null once there is none and `stop` is set.
  std::shared_ptr<Order> next(const std::stop_token& stop);

  [[nodiscard]] Load load() const;

 private:
  [[nodiscard]] int live_orders() const;

  std::optional<int> max_waiting_;
  mutable std::mutex mutex_;
  std::condition_variable_any arrived_;
  std::shared_ptr<Order> running_;
  std::deque<std::shared_ptr<Order>> waiting_;
};

}  // namespace fresco
