#include "server/connection.h"

#include <netinet/in.h>
#include <netinet/tcp.h>
#include <poll.h>
#include <sys/socket.h>
#include <unistd.h>

#include <algorithm>
#include <cerrno>

namespace fresco::server {

Connection::Connection(int socket, int stopping, std::chrono::seconds timeout)
    : socket_(socket), stopping_(stopping), timeout_(timeout) {
  // The kernel would buffer megabytes for a client that has stopped reading, and no write would ever time out.
  const auto milliseconds = static_cast<unsigned>(std::chrono::milliseconds(timeout).count());
  setsockopt(socket, IPPROTO_TCP, TCP_USER_TIMEOUT, &milliseconds, sizeof milliseconds);
}

Connection::~Connection() { close(socket_); }

bool Connection::wait_readable() const { return !failed_ && (has_buffered_bytes() || wait_for(POLLIN)); }

bool Connection::wait_writable() const { return wait_for(POLLOUT); }

ssize_t Connection::read(char* bytes, std::size_t count) {
  if (!has_buffered_bytes()) {
    const ssize_t received = wait_readable() ? recv(socket_, buffer_.data(), buffer_.size(), MSG_DONTWAIT) : -1;
    failed_ = received <= 0;
    if (failed_) return received;
    next_ = 0;
    end_ = received;
  }
  count = std::min(count, end_ - next_);
  std::copy_n(&buffer_[next_], count, bytes);
  next_ += count;
  return static_cast<ssize_t>(count);
}

ssize_t Connection::write(const char* bytes, std::size_t count) const {
  const auto attempt = [&] { return send(socket_, bytes, count, MSG_DONTWAIT | MSG_NOSIGNAL); };
  const ssize_t sent = attempt();
  return sent < 0 && errno == EAGAIN && wait_writable() ? attempt() : sent;
}

// Once the server is ending nothing more is read, but what fits into the socket is still written.
bool Connection::wait_for(short event) const {
  const Clock::time_point until = event == POLLIN && deadline_ ? *deadline_ : Clock::now() + timeout_;
  std::array<pollfd, 2> watched{{{socket_, event, 0}, {stopping_, POLLIN, 0}}};
  while (true) {
    const auto left = std::chrono::ceil<std::chrono::milliseconds>(until - Clock::now()).count();
    if (left <= 0) return false;
    if (poll(watched.data(), watched.size(), static_cast<int>(left)) >= 0 || errno != EINTR) break;
  }
  return watched[0].revents != 0 && (event == POLLOUT || watched[1].revents == 0);
}

}  // namespace fresco::server
