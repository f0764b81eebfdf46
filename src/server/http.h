// The server's interface to HTTP. Only http.cpp depends on cpp-httplib.
#pragma once

#include <chrono>
#include <functional>
#include <memory>
#include <optional>
#include <string>
#include <string_view>

#include "protocol/failure.h"

namespace fresco::server {

inline constexpr std::size_t kMaxBodyBytes = 128U << 20U;

/// One request and its response.
class Exchange {
 public:
  /// Returns whether the client took the bytes.
  using Send = std::function<bool(std::string_view)>;

  virtual ~Exchange() = default;

  [[nodiscard]] virtual const std::string& method() const = 0;
  [[nodiscard]] virtual const std::string& path() const = 0;
  [[nodiscard]] virtual std::optional<std::string> header(const std::string& name) const = 0;
  /// Returns a function that tells whether the client has hung up. It is valid until the response ends.
  [[nodiscard]] virtual std::function<bool()> hang_up_test() const = 0;

  /// Reads the body. `reserve` is called with the body's size before that many bytes are stored, and may throw. Throws
  /// `protocol::Failure` if the body is too large, stalls or is malformed.
  virtual std::string read_body(const std::function<void(std::size_t)>& reserve) = 0;

  virtual void set_header(const std::string& name, const std::string& value) = 0;
  virtual void respond(int status, const char* content_type, std::string body) = 0;
  /// Responds with a stream. `produce` runs once the handler has returned, unless the client has gone by then.
  virtual void respond_with_events(const char* content_type, std::function<void(const Send&)> produce) = 0;
  /// Responds with the error, in the shape that the route's clients expect.
  virtual void refuse(const protocol::Failure& failure) = 0;

  /// Calls `done` after the response, with whether all of it went out to the client. What `done` holds lives until
  /// then.
  virtual void after_response(std::function<void(bool delivered)> done) = 0;
};

struct HttpOptions {
  std::string host = "127.0.0.1";
  int port = 8080;  ///< 0 picks a free one.
  /// How long a client may take over its headers, stall in its body, or idle.
  std::chrono::seconds timeout{10};
};

/// Serves from construction to destruction, each connection on a thread of its own.
class HttpServer {
 public:
  struct Hooks {
    /// Gets every request that is valid HTTP, with the body unread. It must respond, and should not throw.
    std::function<void(Exchange&)> handle;
    /// Called for each request that is refused before it reaches `handle`.
    std::function<void(const protocol::Failure&)> on_malformed;
    /// A new connection waits while this is false and other connections are open.
    std::function<bool()> has_room_for_thread;
  };

  /// Throws if the address cannot be bound.
  HttpServer(const HttpOptions& options, Hooks hooks);
  /// Closes every connection, and waits for the handlers that are running.
  ~HttpServer();

  [[nodiscard]] int port() const;
  /// Whether only this machine can connect.
  [[nodiscard]] bool is_on_loopback() const;

 private:
  class Impl;
  std::unique_ptr<Impl> impl_;
};

}  // namespace fresco::server
