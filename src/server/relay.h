#pragma once

#include <functional>
#include <memory>
#include <vector>

#include "base/memory_lease.h"
#include "base/stopwatch.h"
#include "protocol/protocol.h"
#include "server/http.h"
#include "server/lifecycle.h"
#include "server/metrics.h"

namespace fresco::server {

using Log = std::function<void(std::string_view line)>;

/// What the requests of one server share.
struct Services {
  Lifecycle lifecycle;
  Metrics metrics;
  Log log;
};

/// Carries one queued request's events to its client, for any protocol. Destroying it cancels what is left, and writes
/// the request's line in the log.
class Relay {
 public:
  /// Submits the call to the engine, and throws whatever `Engine::submit` throws.
  Relay(Services& services, std::shared_ptr<Engine> engine, protocol::Call call, const Exchange& exchange);
  Relay(const Relay&) = delete;
  Relay& operator=(const Relay&) = delete;
  ~Relay();

  /// Waits for every reply, and responds with them or with the failure.
  void respond_whole(Exchange& exchange);

  /// Sends the events as a stream. A failure becomes the stream's last event.
  void stream(const Exchange::Send& send);

  /// Call it if the whole response went out to the client.
  void mark_delivered() { delivered_ = true; }

 private:
  using Visitor = std::function<bool(int choice, const Event* event)>;

  /// Calls `visit` with the events of all choices as they come, and with null before each wait. Returns false as soon
  /// as `visit` does, or the client has gone.
  bool follow(const Visitor& visit);
  void keep(int choice, Event event);
  protocol::Failure note_failure(const std::exception& error);
  void report() const;

  Services& services_;
  std::shared_ptr<Engine> engine_;
  std::string path_;
  std::function<bool()> client_gone_;
  bool is_streamed_;
  int choices_;         // for each prompt
  MemoryLease memory_;  // for `replies_`, and for the body that is made of them
  std::unique_ptr<protocol::Writer> writer_;
  std::vector<Stream> streams_;
  std::vector<Reply> replies_;
  Stopwatch queued_;
  bool finished_ = false;
  bool delivered_ = false;
  std::optional<protocol::Failure> failure_;
};

}  // namespace fresco::server
