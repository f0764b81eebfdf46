#pragma once

#include <chrono>
#include <cstdint>
#include <ctime>

#include "fresco/engine.h"
#include "protocol/protocol.h"
#include "server/access.h"
#include "server/http.h"
#include "server/memory_budget.h"
#include "server/relay.h"

namespace fresco::server {

struct ServerOptions {
  HttpOptions http;
  Access access;
  protocol::Defaults defaults;
  /// The input of the fingerprint: any text that changes with the weights and with how they are run.
  std::string settings;
  std::chrono::seconds drain_timeout{25};
  std::optional<std::size_t> request_memory_bytes;  ///< The `MemoryBudget`. Unset: its default.
};

/// The `system_fingerprint` of replies. `settings` is as in `ServerOptions`.
std::string fingerprint(const std::string& settings, const Engine& engine);

/// Serves the HTTP routes. It listens from construction on, and answers 503 until it is given an engine.
class Server {
 public:
  /// Throws if the address cannot be bound. `log` is called from many threads.
  Server(ServerOptions options, Log log);
  /// Drains: new work is refused, and what has not finished within the drain timeout ends with an error.
  ~Server();

  [[nodiscard]] int port() const { return http_.port(); }
  [[nodiscard]] bool is_on_loopback() const { return http_.is_on_loopback(); }

  /// The engine must outlive the server.
  void serve(Engine& engine) { services_.lifecycle.serve(engine); }

 private:
  using Parser = protocol::Call (*)(std::string, const protocol::Defaults&);
  using Query = std::string (*)(const Engine&, const protocol::Defaults&, std::string);
  using Listing = std::string (*)(const Engine&, const protocol::Defaults&, std::int64_t);

  struct Route;

  /// Returns null if no route has this path.
  static const Route* find_route(std::string_view path);
  void handle(Exchange& exchange);
  void dispatch(const Route* route, Exchange& exchange);
  void log_refusal(std::string_view route, const protocol::Failure& failure) const;
  void page(Exchange& exchange);
  void markdown(Exchange& exchange);
  void health(Exchange& exchange);
  void ollama_version(Exchange& exchange);
  template <Listing List>
  void list(Exchange& exchange);
  void model(Exchange& exchange);
  void metrics(Exchange& exchange);
  template <Parser Parse>
  void generate(Exchange& exchange);
  template <Query Answer>
  void query(Exchange& exchange);
  /// Returns the server's defaults with the client's tenant and a new memory meter, for one request.
  [[nodiscard]] protocol::Defaults defaults_for(const Engine& engine, const Exchange& exchange) const;

  ServerOptions options_;
  std::int64_t started_ = std::time(nullptr);
  Services services_;
  std::shared_ptr<MemoryBudget> memory_;
  HttpServer http_;  // declared last, so that its threads end before the members that they use are destroyed
};

}  // namespace fresco::server
