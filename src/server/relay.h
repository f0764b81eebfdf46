#pragma once

#include <functional>
#include <memory>
#include <vector>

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

/// Carries one queued request's events to its client, for any protocol. Destroying it cancels what is left.
class Relay {
 public:
  /// Submits the call, and throws what that throws.
  Relay(Services& services, std::shared_ptr<Engine> engine, protocol::Call call, const Exchange& exchange);
  Relay(const Relay&) = delete;
  Relay& operator=(const Relay&) = delete;
  ~Relay();

  /// The whole body. Throws if the request fails or the client has gone.
  std::string collect();

  /// A failure becomes the stream's last event.
  void stream(const Exchange::Send& send);

 private:
  /// Folds every event into `replies_`, and shows it to `visit`, which is also called with none before each wait.
  /// Returns false as soon as `visit` does, or the client has gone.
  bool follow(const std::function<bool(int choice, const Event* event)>& visit);

  Services& services_;
  std::shared_ptr<Engine> engine_;
  std::string path_;
  std::function<bool()> client_gone_;
  std::unique_ptr<protocol::Writer> writer_;
  std::vector<Stream> streams_;
  std::vector<Reply> replies_;
  Stopwatch queued_;
  const char* outcome_ = "cancelled";
  std::string error_;
};

}  // namespace fresco::server
