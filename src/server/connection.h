#pragma once

#include <sys/types.h>

#include <array>
#include <chrono>
#include <optional>

namespace fresco::server {

/// A client's socket, which it closes. No wait lasts beyond the timeout, the deadline, or the server's end.
class Connection {
 public:
  using Clock = std::chrono::steady_clock;

  /// `stopping` is a descriptor that becomes readable when the server ends.
  Connection(int socket, int stopping, std::chrono::seconds timeout);
  Connection(const Connection&) = delete;
  Connection& operator=(const Connection&) = delete;
  ~Connection();

  /// A timeout on each read alone would let a client hold a thread with a byte a second.
  void set_deadline(std::optional<Clock::time_point> deadline) { deadline_ = deadline; }

  [[nodiscard]] bool has_buffered_bytes() const { return next_ < end_; }
  [[nodiscard]] bool wait_readable() const;
  [[nodiscard]] bool wait_writable() const;

  /// As `recv` and `send`. After a read has failed, so do all others, at once.
  ssize_t read(char* bytes, std::size_t count);
  [[nodiscard]] ssize_t write(const char* bytes, std::size_t count) const;

  [[nodiscard]] int socket() const { return socket_; }

 private:
  [[nodiscard]] bool wait_for(short event) const;

  int socket_;
  int stopping_;
  std::chrono::seconds timeout_;
  std::optional<Clock::time_point> deadline_;
  std::array<char, 16384> buffer_{};
  std::size_t next_ = 0;
  std::size_t end_ = 0;
  bool failed_ = false;
};

}  // namespace fresco::server
