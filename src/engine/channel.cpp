#include "engine/channel.h"

#include <algorithm>
#include <new>

#include "base/event_bytes.h"

namespace fresco {
namespace {

/// Longer waits are cut to this, as `milliseconds::max()` would overflow the clock.
constexpr std::chrono::milliseconds kLongestWait = std::chrono::years(1);

}  // namespace

void Channel::send(Event event, Completion complete) {
  MemoryLease memory(memory_, event_bytes(event));
  const std::scoped_lock lock(mutex_);
  events_.emplace_back(std::move(event), std::move(complete), std::move(memory));
  changed_.notify_one();
}

void Channel::finish(Finished finished) noexcept {
  const std::scoped_lock lock(mutex_);
  finished_ = std::move(finished);
  ended_ = true;
  changed_.notify_one();
}

void Channel::fail(const std::exception& error) noexcept {
  const std::scoped_lock lock(mutex_);
  const auto* ours = dynamic_cast<const Error*>(&error);
  error_kind_ = ours != nullptr ? ours->kind() : ErrorKind::generation;
  try {
    if (dynamic_cast<const std::bad_alloc*>(&error) == nullptr) error_message_ = error.what();
  } catch (const std::bad_alloc&) {
    error_message_.clear();
  }
  ended_ = true;
  changed_.notify_one();
}

std::optional<Event> Channel::receive(std::chrono::milliseconds wait) {
  std::unique_lock lock(mutex_);
  changed_.wait_for(lock, std::min(wait, kLongestWait), [&] { return !events_.empty() || ended_; });
  if (!events_.empty()) {
    Unread next = std::move(events_.front());
    events_.pop_front();
    lock.unlock();
    if (next.complete) next.complete(next.event);
    return std::move(next.event);
  }
  if (error_kind_) {
    drained_ = true;
    if (error_message_.empty()) throw Error(ErrorKind::busy, "the host ran out of memory; try again later");
    throw Error(*error_kind_, error_message_);
  }
  if (!finished_ || drained_.exchange(true)) return {};
  return *finished_;
}

std::optional<Finished> Channel::finished() {
  const std::scoped_lock lock(mutex_);
  return drained_ ? finished_ : std::nullopt;
}

}  // namespace fresco
