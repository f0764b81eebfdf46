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
  /// Takes one line for the user. Any thread may call it, but never two at once.
  std::function<void(std::string_view)> on_note;
  /// Called on the thread that started the download.
  std::function<void(std::size_t done_bytes, std::size_t total_bytes)> on_progress;
  /// Called at least once a second by every thread that works or waits. It throws to give up.
  std::function<void()> check_stop;
};

/// What the connections of one download share: the hub's address, the token, and the user. Thread-safe.
class Session {
 public:
  explicit Session(Listener listener);

  [[nodiscard]] const std::string& endpoint() const { return endpoint_; }

  /// The token that the environment gives, even if it was dropped.
  [[nodiscard]] const std::optional<Token>& token() const { return token_; }
  [[nodiscard]] bool sends_token() const;
  /// Goes on as a stranger, who may still read public models.
  void drop_token();

  void note(std::string_view line) const;
  void report_progress(std::size_t done_bytes, std::size_t total_bytes) const;
  void check_stop() const { listener_.check_stop(); }

  /// Says why and how long, and waits. Returns false, at once, when `needless` is set.
  [[nodiscard]] bool wait_to_retry(std::chrono::milliseconds time, std::string_view reason,
                                   const std::stop_token& needless);

 private:
  using Clock = std::chrono::steady_clock;

  const Listener listener_;
  const std::string endpoint_;
  const std::optional<Token> token_;

  mutable std::mutex mutex_;  // guards the notes, and what follows
  bool token_dropped_ = false;
  Clock::time_point announced_until_;
};

/// How long a thread that waits may go without `check_stop`.
inline constexpr std::chrono::milliseconds kPollTime{50};

}  // namespace fresco::hub
