#pragma once

#include <sys/types.h>

#include <array>
#include <chrono>
#include <cstdint>
#include <optional>

namespace fresco::server {

/// Owns a client's socket. Every wait has a time limit, and also ends when the server stops.
class Connection {
 public:
  using Clock = std::chrono::steady_clock;

  /// `stopping` is a descriptor that becomes readable when the server ends.
  Connection(int socket, int stopping, std::chrono::seconds timeout);
  Connection(const Connection&) = delete;
  Connection& operator=(const Connection&) = delete;
  ~Connection();

  /// Sets one deadline for all reads. A timeout on each read alone would let a client hold a thread with a byte a
  /// second.
  void set_deadline(std::optional<Clock::time_point> deadline) { deadline_ = deadline; }

  [[nodiscard]] bool has_buffered_bytes() const { return next_ < end_; }
  [[nodiscard]] bool wait_readable() const;
  /// Waits for as long as the client keeps reading.
  [[nodiscard]] bool wait_writable();

  /// These work like `recv` and `send`. Once one has failed, later calls of it fail at once.
  ssize_t read(char* bytes, std::size_t count);
  ssize_t write(const char* bytes, std::size_t count);

  /// Waits until all that was written has gone out to the client, and returns whether it has.
  [[nodiscard]] bool flush();

  /// Ends the response, and discards what the client is still sending. Closing a socket with unread bytes would reset
  /// it, and the client would never see why it was refused.
  void linger();

  [[nodiscard]] int socket() const { return socket_; }

 private:
  enum class Wait : std::uint8_t { ready, timed_out, stopping };

  [[nodiscard]] Wait wait_for(short events, Clock::time_point until) const;
  /// Waits until `is_done`, and gives up once the client has read nothing for too long. Each call of `is_done` waits
  /// for a short while.
  template <class Done>
  [[nodiscard]] bool wait_for_reader(const Done& is_done);

  int socket_;
  int stopping_;
  std::chrono::seconds timeout_;
  std::optional<Clock::time_point> deadline_;
  std::array<char, 16384> buffer_{};
  std::size_t next_ = 0;
  std::size_t end_ = 0;
  bool read_failed_ = false;
  bool write_failed_ = false;
};

}  // namespace fresco::server
