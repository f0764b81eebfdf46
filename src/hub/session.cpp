#include "hub/session.h"

#include <fmt/format.h>

#include <thread>
#include <utility>

namespace fresco::hub {

Session::Session(Listener listener) : listener_(std::move(listener)), endpoint_(hub_endpoint()), token_(hub_token()) {}

bool Session::sends_token() const {
  const std::scoped_lock lock(mutex_);
  return token_ && !token_dropped_;
}

void Session::drop_token() {
  const std::scoped_lock lock(mutex_);
  if (!token_ || std::exchange(token_dropped_, true)) return;
  listener_.on_note(fmt::format("The hub refused the token in {}; trying without it", token_->source));
}

void Session::note(std::string_view line) const {
  const std::scoped_lock lock(mutex_);
  listener_.on_note(line);
}

void Session::report_progress(std::size_t done_bytes, std::size_t total_bytes) const {
  const std::scoped_lock lock(mutex_);
  listener_.on_progress(done_bytes, total_bytes);
}

bool Session::wait_to_retry(std::chrono::milliseconds time, std::string_view reason, const std::stop_token& needless) {
  if (needless.stop_requested()) return false;
  const Clock::time_point end = Clock::now() + time;
  {
    // All connections meet the same failure at about the same time, and one line is enough for them. So a wait is
    // announced only if at least half of it lies after the last one that was announced.
    const std::scoped_lock lock(mutex_);
    if (end - time / 2 >= announced_until_) {
      announced_until_ = end;
      const double seconds = std::chrono::duration<double>(time).count();
      listener_.on_note(fmt::format("Waiting {:g} s to try again: {}", seconds, reason));
    }
  }
  while (Clock::now() < end && !needless.stop_requested()) {
    check_stop();
    std::this_thread::sleep_for(kPollTime);
  }
  return !needless.stop_requested();
}

}  // namespace fresco::hub
