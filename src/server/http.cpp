#include "server/http.h"

#include <fmt/format.h>
#include <httplib.h>
#include <unistd.h>

#include <algorithm>
#include <condition_variable>
#include <mutex>
#include <thread>

#include "base/text.h"
#include "protocol/failure.h"
#include "server/connection.h"
#include "server/flag_names.h"

namespace fresco::server {
namespace {

using protocol::Failure;

constexpr int kMaxConnections = 2048;
constexpr std::chrono::milliseconds kRoomPoll{50};
constexpr const char* kJson = "application/json";

/// cpp-httplib's thread pool can leave a new connection waiting behind idle ones, so each connection gets a thread.
class ThreadPerConnection final : public httplib::TaskQueue {
 public:
  explicit ThreadPerConnection(std::function<bool()> has_room) : has_room_(std::move(has_room)) {}

  bool enqueue(std::function<void()> serve) override {
    std::unique_lock lock(mutex_);
    if (threads_ == kMaxConnections) return false;
    try {
      while (threads_ > 0 && !has_room_()) ended_.wait_for(lock, kRoomPoll);
      std::thread([this, serve = std::move(serve)] {
        serve();
        const std::scoped_lock ending(mutex_);
        threads_ -= 1;
        ended_.notify_all();
      }).detach();
    } catch (const std::exception&) {
      return false;
    }
    threads_ += 1;
    return true;
  }

  void shutdown() override {
    std::unique_lock lock(mutex_);
    ended_.wait(lock, [&] { return threads_ == 0; });
  }

 private:
  std::function<bool()> has_room_;
  std::mutex mutex_;
  std::condition_variable ended_;
  int threads_ = 0;
};

class ConnectionStream final : public httplib::Stream {
 public:
  explicit ConnectionStream(Connection& connection) : connection_(connection) {}

  [[nodiscard]] bool is_readable() const override { return connection_.has_buffered_bytes(); }
  [[nodiscard]] bool wait_readable() const override { return connection_.wait_readable(); }
  [[nodiscard]] bool wait_writable() const override { return connection_.wait_writable(); }
  ssize_t read(char* bytes, std::size_t count) override { return connection_.read(bytes, count); }
  ssize_t write(const char* bytes, std::size_t count) override { return connection_.write(bytes, count); }
  [[nodiscard]] socket_t socket() const override { return connection_.socket(); }
  // Only cpp-httplib's client code calls these.
  void get_remote_ip_and_port(std::string& /*ip*/, int& /*port*/) const override {}
  void get_local_ip_and_port(std::string& /*ip*/, int& /*port*/) const override {}
  [[nodiscard]] time_t duration() const override { return 0; }

 private:
  Connection& connection_;
};

Failure body_too_large() {
  return {413, "request_too_large", fmt::format("the request body is over {} MiB; send less", kMaxBodyBytes >> 20U)};
}

/// What cpp-httplib's callbacks leave for the loop that serves a connection.
struct AfterResponse {
  bool must_close = false;
  std::function<void(bool delivered)> done;
};

class LibraryExchange final : public Exchange {
 public:
  LibraryExchange(const httplib::Request& request, httplib::Response& response, const httplib::ContentReader* reader,
                  AfterResponse& after)
      : request_(request), response_(response), reader_(reader), after_(after) {}

  [[nodiscard]] const std::string& method() const override { return request_.method; }
  [[nodiscard]] const std::string& path() const override { return request_.path; }
  [[nodiscard]] std::optional<std::string> header(const std::string& name) const override {
    return request_.has_header(name) ? std::optional(request_.get_header_value(name)) : std::nullopt;
  }
  [[nodiscard]] std::function<bool()> hang_up_test() const override { return request_.is_connection_closed; }

  std::string read_body(const std::function<void(std::size_t)>& reserve) override {
    const std::size_t announced = request_.get_header_value_u64("Content-Length");
    if (announced > kMaxBodyBytes) throw body_too_large();
    reserve(announced);
    std::string body;
    body.reserve(announced);
    const auto keep = [&](const char* bytes, std::size_t count) {
      if (body.size() + count > kMaxBodyBytes) throw body_too_large();
      reserve(body.size() + count);
      body.append(bytes, count);
      return true;
    };
    if (reader_ == nullptr || (*reader_)(keep)) return body;
    if (response_.status == 413) throw body_too_large();
    throw Failure(400, "", "the request body stalled, was cut short, or has an unknown encoding; send it again, plain");
  }

  void set_header(const std::string& name, const std::string& value) override { response_.set_header(name, value); }

  void respond(int status, const char* content_type, std::string body) override {
    response_.status = status;
    response_.set_content(std::move(body), content_type);
  }

  void respond_with_events(const char* content_type, std::function<void(const Send&)> produce) override {
    set_header("Cache-Control", "no-cache");
    set_header("X-Accel-Buffering", "no");  // or nginx holds the events back
    response_.set_chunked_content_provider(
        content_type, [produce = std::move(produce)](std::size_t /*offset*/, httplib::DataSink& sink) {
          produce([&](std::string_view bytes) { return bytes.empty() || sink.write(bytes.data(), bytes.size()); });
          sink.done();
          return true;
        });
  }

  void refuse(const Failure& failure) override {
    if (failure.status() == 503) set_header("Retry-After", "1");
    respond(failure.status(), kJson, with_flag_names(failure.body(protocol::dialect_of(path()))));
  }

  void after_response(std::function<void(bool delivered)> done) override { after_.done = std::move(done); }

 private:
  const httplib::Request& request_;
  httplib::Response& response_;
  const httplib::ContentReader* reader_;
  AfterResponse& after_;
};

void require_text(const httplib::Request& request) {
  require_utf8(request.path, "the path");
  for (const auto& [name, value] : request.headers) require_utf8(value, fmt::format("the header {:.64}", name));
}

}  // namespace

class HttpServer::Impl final : private httplib::Server {
 public:
  Impl(const HttpOptions& options, Hooks hooks) : timeout_(options.timeout), hooks_(std::move(hooks)) {
    new_task_queue = [this] { return new ThreadPerConnection(hooks_.has_room_for_thread); };
    set_tcp_nodelay(true);
    set_keep_alive_timeout(timeout_);
    set_payload_max_length(kMaxBodyBytes);
    // cpp-httplib's default is SO_REUSEPORT, with which a second server would share a port that is taken.
    set_socket_options([](socket_t socket) {
      const int on = 1;
      setsockopt(socket, SOL_SOCKET, SO_REUSEADDR, &on, sizeof on);
    });
    route_everything();

    errno = 0;
    if (options.port == 0) {
      port_ = bind_to_any_port(options.host);
    } else {
      port_ = bind_to_port(options.host, options.port) ? options.port : -1;
    }
    if (port_ < 0) {
      const bool known = errno == EADDRINUSE || errno == EACCES || errno == EADDRNOTAVAIL;
      throw std::runtime_error(fmt::format("cannot listen on {} port {}: {}; choose another --host or --port",
                                           options.host, options.port,
                                           known ? std::system_category().message(errno) : "Unknown host"));
    }
    if (pipe(stop_pipe_.data()) != 0) throw std::system_error(errno, std::system_category(), "cannot open a pipe");
    acceptor_ = std::thread([this] { listen_after_bind(); });
    wait_until_ready();
  }

  ~Impl() override {
    close(stop_pipe_[1]);
    stop();
    acceptor_.join();
    close(stop_pipe_[0]);
  }

  [[nodiscard]] int port() const { return port_; }

  [[nodiscard]] bool is_on_loopback() const {
    std::string address;
    int port = 0;
    httplib::detail::get_local_ip_and_port(svr_sock_, address, port);
    return address.starts_with("127.") || address.starts_with("::ffff:127.") || address == "::1";
  }

 private:
  /// Sends every request to `handle`. A POST has to go through a route, because cpp-httplib gives a body reader only to
  /// routed handlers.
  void route_everything() {
    set_pre_routing_handler([this](const httplib::Request& request, httplib::Response& response) {
      if (request.method == "POST") return HandlerResponse::Unhandled;
      handle(request, response, nullptr);
      return HandlerResponse::Handled;
    });
    Post(R"([\s\S]*)", [this](const httplib::Request& request, httplib::Response& response,
                              const httplib::ContentReader& reader) { handle(request, response, &reader); });
    set_error_handler([this](const httplib::Request& request, httplib::Response& response) {
      if (!response.body.empty()) return;
      const Failure malformed(response.status, "",
                              "the request is not valid HTTP, or its headers are too long or too slow");
      refuse_malformed(request, response, response.status == 413 ? body_too_large() : malformed);
    });
    // cpp-httplib marks every error response with `Connection: close`. That is only needed if part of the request may
    // be unread, and could be taken for the next request.
    set_post_routing_handler([](const httplib::Request& request, httplib::Response& response) {
      if (response.status < 400) return;
      after.must_close = !request.body_consumed_ || request.get_header_value("Connection") == "close";
      if (!after.must_close) response.headers.erase("Connection");
    });
  }

  void refuse_malformed(const httplib::Request& request, httplib::Response& response, const Failure& failure) const {
    hooks_.on_malformed(failure);
    LibraryExchange(request, response, nullptr, after).refuse(failure);
  }

  void handle(const httplib::Request& request, httplib::Response& response,
              const httplib::ContentReader* reader) const {
    try {
      require_text(request);
    } catch (const std::exception& error) {
      refuse_malformed(request, response, Failure::from(error));
      return;
    }
    LibraryExchange exchange(request, response, reader, after);
    hooks_.handle(exchange);
  }

  bool process_and_close_socket(socket_t socket) override {
    Connection connection(socket, stop_pipe_[0], timeout_);
    try {
      while (connection.wait_readable() && serve_request(connection)) continue;
    } catch (const std::exception&) {  // there was not even memory for a refusal
      after = {};
    }
    return true;
  }

  /// Serves one request, and returns whether the connection can take another.
  bool serve_request(Connection& connection) {
    const auto after_headers = [&](httplib::Request& request) {
      connection.set_deadline({});
      // A body is JSON whatever its Content-Type says, and a response is never compressed or cut into ranges.
      request.headers.erase("Content-Type");
      request.headers.erase("Accept-Encoding");
      request.ranges.clear();
    };
    ConnectionStream stream(connection);
    connection.set_deadline(Connection::Clock::now() + timeout_);
    bool closed = false;
    const bool written = process_request(stream, "", 0, "", 0, false, closed, after_headers);
    const auto [must_close, done] = std::exchange(after, {});
    if (done) done(written && connection.flush());
    if (must_close) connection.linger();
    return written && !closed && !must_close;
  }

  static inline thread_local AfterResponse after;  // each connection has its own thread

  std::chrono::seconds timeout_;
  Hooks hooks_;
  int port_ = -1;
  std::array<int, 2> stop_pipe_{};  // closing its second end wakes every connection that polls the first
  std::thread acceptor_;
};

HttpServer::HttpServer(const HttpOptions& options, Hooks hooks)
    : impl_(std::make_unique<Impl>(options, std::move(hooks))) {}

HttpServer::~HttpServer() = default;

bool HttpServer::is_on_loopback() const { return impl_->is_on_loopback(); }

int HttpServer::port() const { return impl_->port(); }

}  // namespace fresco::server
