#pragma once

#include <chrono>
#include <functional>
#include <mutex>
#include <optional>
#include <stop_token>
#include <string>
#include <string_view>

#include "hub/settings.h"

namespace fresco::hub {

struct Listener {
  /// Receives one line for the user. Any thread may call it, but never two at once.
  std::function<void(std::string_view)> on_note;
  /// Called on the thread that started the download.
  std::function<void(std::size_t done_bytes, std::size_t total_bytes)> on_progress;
  /// Every thread that works or waits calls it at least once a second. It throws to cancel the download.
  std::function<void()> check_stop;
};

/// What the connections of one download share: the hub's address, the token, and the listener. It is thread-safe.
class Session {
 public:
  explicit Session(Listener listener);

  [[nodiscard]] const std::string& endpoint() const { return endpoint_; }

  /// The token that the environment gives, even if it was dropped.
  [[nodiscard]] const std::optional<Token>& token() const { return token_; }
  [[nodiscard]] bool sends_token() const;
  /// Stops sending the token. Public models can still be read without one.
  void drop_token();

  void note(std::string_view line) const;
  void report_progress(std::size_t done_bytes, std::size_t total_bytes) const;
  void check_stop() const { listener_.check_stop(); }

  /// Tells the user the reason and the time, and waits. It returns false as soon as a stop is requested on `needless`.
  [[nodiscard]] bool wait_to_retry(std::chrono::milliseconds time, std::string_view reason,
                                   const std::stop_token& needless);

 private:
  using Clock = std::chrono::steady_clock;

  const Listener listener_;
  const std::string endpoint_;
  const std::optional<Token> token_;

  mutable std::mutex mutex_;  // guards calls of the listener, and the members below
  bool token_dropped_ = false;
  Clock::time_point announced_until_;
};

/// How long a thread that waits may go without `check_stop`.
inline constexpr std::chrono::milliseconds kPollTime{50};

}  // namespace fresco::hub
