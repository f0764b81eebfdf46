#include "server/connection.h"

#include <fcntl.h>
#include <poll.h>
#include <sys/socket.h>
#include <unistd.h>

#include <algorithm>
#include <cerrno>
#include <utility>

#include "base/os.h"

namespace fresco::server {
namespace {

/// TCP only shows a reader's progress once it has emptied a large part of its buffer, often 64 KiB or more. So a slow
/// reader seems to stall, and gets this many timeouts before it counts as gone.
constexpr int kReaderTimeouts = 30;
/// A refused client gets this many timeouts to finish sending.
constexpr int kLingerTimeouts = 3;
constexpr std::chrono::milliseconds kReaderPoll{20};

}  // namespace

Connection::Connection(int socket, int stopping, std::chrono::seconds timeout)
    : socket_(socket), stopping_(stopping), timeout_(timeout) {
  // Only `wait_for` may block. MSG_DONTWAIT would not do, as macOS ignores it in `send`.
  fcntl(socket_, F_SETFL, O_NONBLOCK);
}

Connection::~Connection() { close(socket_); }

bool Connection::wait_readable() const {
  if (read_failed_) return false;
  return has_buffered_bytes() || wait_for(POLLIN, deadline_.value_or(Clock::now() + timeout_)) == Wait::ready;
}

template <class Done>
bool Connection::wait_for_reader(const Done& is_done) {
  Clock::time_point last_progress = Clock::now();
  int unsent = os::unsent_bytes(socket_);
  while (!write_failed_) {
    const Wait outcome = is_done(Clock::now() + kReaderPoll);
    if (outcome == Wait::ready) return true;
    const int before = std::exchange(unsent, os::unsent_bytes(socket_));
    if (unsent < before) last_progress = Clock::now();
    write_failed_ = outcome == Wait::stopping || Clock::now() - last_progress > kReaderTimeouts * timeout_;
  }
  return false;
}

bool Connection::wait_writable() {
  return wait_for_reader([&](Clock::time_point until) { return wait_for(POLLOUT, until); });
}

bool Connection::flush() {
  // When no events are requested, `poll` only reports a broken connection.
  const auto sent_or_broken = [&](Clock::time_point until) {
    return os::unsent_bytes(socket_) == 0 ? Wait::ready : wait_for(0, until);
  };
  return wait_for_reader(sent_or_broken) && os::unsent_bytes(socket_) == 0;
}

ssize_t Connection::read(char* bytes, std::size_t count) {
  if (!has_buffered_bytes()) {
    const ssize_t received = wait_readable() ? recv(socket_, buffer_.data(), buffer_.size(), 0) : -1;
    read_failed_ = received <= 0;
    if (read_failed_) return received;
    next_ = 0;
    end_ = received;
  }
  count = std::min(count, end_ - next_);
  std::copy_n(&buffer_[next_], count, bytes);
  next_ += count;
  return static_cast<ssize_t>(count);
}

ssize_t Connection::write(const char* bytes, std::size_t count) {
  if (write_failed_) return -1;
  const auto attempt = [&] { return send(socket_, bytes, count, MSG_NOSIGNAL); };
  ssize_t sent = attempt();
  if (sent < 0 && errno == EAGAIN && wait_writable()) sent = attempt();
  write_failed_ = sent < 0;
  return sent;
}

void Connection::linger() {
  shutdown(socket_, SHUT_WR);
  deadline_ = Clock::now() + kLingerTimeouts * timeout_;
  for (char byte = 0; read(&byte, 1) > 0;) next_ = end_;
}

// Once the server is ending nothing more is read, but what fits into the socket is still written.
Connection::Wait Connection::wait_for(short events, Clock::time_point until) const {
  std::array<pollfd, 2> watched{{{socket_, events, 0}, {stopping_, POLLIN, 0}}};
  while (true) {
    const auto left = std::chrono::ceil<std::chrono::milliseconds>(until - Clock::now()).count();
    if (left <= 0) return Wait::timed_out;
    if (poll(watched.data(), watched.size(), static_cast<int>(left)) >= 0 || errno != EINTR) break;
  }
  const bool is_ready = watched[0].revents != 0;
  const bool is_stopping = watched[1].revents != 0;
  if (is_stopping && (events == POLLIN || !is_ready)) return Wait::stopping;
  return is_ready ? Wait::ready : Wait::timed_out;
}

}  // namespace fresco::server
