#pragma once

#include <chrono>
#include <cstdint>
#include <ctime>

#include "fresco/engine.h"
#include "protocol/protocol.h"
#include "server/access.h"
#include "server/body_budget.h"
#include "server/http.h"
#include "server/page.h"
#include "server/relay.h"

namespace fresco::server {

struct ServerOptions {
  HttpOptions http;
  Access access;
  protocol::Defaults defaults;
  std::string settings;  ///< Any text that changes with the weights and with how they are run.
  std::chrono::seconds drain_timeout{25};
};

/// The routes. It listens from the start, and answers 503 until it is given an engine.
class Server {
 public:
  /// Throws if the address cannot be bound. `log` is called from many threads.
  Server(ServerOptions options, Log log);
  /// Drains: new work is refused, and what has not finished within the drain timeout ends with an error.
  ~Server();

  [[nodiscard]] int port() const { return http_.port(); }

  /// The engine must outlive the server.
  void serve(Engine& engine) { services_.lifecycle.serve(engine); }

 private:
  using Parser = protocol::Call (*)(std::string, const protocol::Defaults&);
  using Query = std::string (*)(const Engine&, const protocol::Defaults&, std::string);

  void handle(Exchange& exchange);
  template <const PageFile& File>
  void page(Exchange& exchange);
  void health(Exchange& exchange);
  void models(Exchange& exchange);
  void model(Exchange& exchange);
  void metrics(Exchange& exchange);
  template <Parser Parse>
  void generate(Exchange& exchange);
  template <Query Answer>
  void query(Exchange& exchange);
  /// Images that the request has fetched count towards its share.
  [[nodiscard]] protocol::Defaults defaults_for(const Engine& engine, BodyBudget::Share& share) const;

  ServerOptions options_;
  std::int64_t started_ = std::time(nullptr);
  Services services_;
  BodyBudget body_budget_;
  HttpServer http_;  // last, so that its threads end before what they use
};

}  // namespace fresco::server
