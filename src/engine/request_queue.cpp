#include "engine/request_queue.h"

#include <algorithm>

#include "base/error.h"

namespace fresco {
namespace {

bool is_live(const std::shared_ptr<Order>& order) {
  return order && std::ranges::any_of(order->channels, &Channel::live);
}

}  // namespace

void RequestQueue::add(Order order) {
  const std::scoped_lock lock(mutex_);
  // Orders that were given up go now, or they would pile up behind a long one.
  std::erase_if(waiting_, [](const std::shared_ptr<Order>& waiting) {
    if (is_live(waiting)) return false;
    for (const auto& channel : waiting->channels) channel->send(Finished{FinishReason::cancelled});
    return true;
  });
  if (max_waiting_ && live_orders() > *max_waiting_) {
    fail(ErrorKind::busy, "the queue is full, at {} waiting requests; try again later", *max_waiting_);
  }
  waiting_.push_back(std::make_shared<Order>(std::move(order)));
  arrived_.notify_one();
}

std::shared_ptr<Order> RequestQueue::next(const std::stop_token& stop) {
  std::unique_lock lock(mutex_);
  running_.reset();
  if (!arrived_.wait(lock, stop, [&] { return !waiting_.empty(); })) return nullptr;
  running_ = std::move(waiting_.front());
  waiting_.pop_front();
  return running_;
}

Load RequestQueue::load() const {
  const std::scoped_lock lock(mutex_);
  const int orders = live_orders();
  return {.running = std::min(orders, 1), .waiting = std::max(orders - 1, 0)};
}

int RequestQueue::live_orders() const {
  return static_cast<int>(std::ranges::count_if(waiting_, is_live)) + (is_live(running_) ? 1 : 0);
}

}  // namespace fresco
