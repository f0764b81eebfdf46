#include "server/server.h"

#include <fmt/ranges.h>

#include <algorithm>
#include <array>

#include "base/digest.h"
#include "protocol/failure.h"
#include "protocol/queries.h"
#include "server/image_fetcher.h"

namespace fresco::server {
namespace {

using protocol::Failure;

constexpr const char* kJson = "application/json";
/// The model's id follows, and may hold slashes.
constexpr std::string_view kModelRoute = "/models/";

ServerOptions with_own_host_allowed(ServerOptions options) {
  options.access.hosts.push_back(options.http.host);
  return options;
}

std::string fingerprint(std::string_view settings) {
  const Digest digest = sha256({std::as_bytes(std::span(settings))});
  return fmt::format("fresco-{}-{:02x}", version(), fmt::join(std::span(digest).first(4), ""));
}

std::string read_body(Exchange& exchange, BodyBudget::Share& share) {
  return exchange.read_body([&](std::size_t bytes) { share.grow_to(bytes); });
}

}  // namespace

Server::Server(ServerOptions options, Log log)
    : options_(with_own_host_allowed(std::move(options))),
      services_{.log = std::move(log)},
      http_(options_.http, [this](Exchange& exchange) { handle(exchange); }) {}

Server::~Server() { services_.lifecycle.drain(options_.drain_timeout); }

void Server::handle(Exchange& exchange) {
  struct Route {
    std::string_view method;
    std::string_view path;
    void (Server::*serve)(Exchange&);
    bool needs_key = true;
  };
  static constexpr auto kRoutes = std::to_array<Route>({
      {"GET", "/", &Server::page<kPageHtml>, false},
      {"GET", "/page.css", &Server::page<kPageCss>, false},
      {"GET", "/page.js", &Server::page<kPageScript>, false},
      {"GET", "/health", &Server::health, false},
      {"GET", "/models", &Server::models},
      {"GET", kModelRoute, &Server::model},
      {"GET", "/metrics", &Server::metrics},
      {"POST", "/chat/completions", &Server::generate<protocol::parse_chat>},
      {"POST", "/completions", &Server::generate<protocol::parse_completion>},
      {"POST", "/responses", &Server::generate<protocol::parse_response>},
      {"POST", "/messages", &Server::generate<protocol::parse_message>},
      {"POST", "/messages/count_tokens", &Server::query<protocol::count_message_tokens>},
      {"POST", "/systemone", &Server::generate<protocol::parse_questions>},
      {"POST", "/tokenize", &Server::query<protocol::tokenize>},
      {"POST", "/detokenize", &Server::query<protocol::detokenize>},
      {"POST", "/apply-template", &Server::query<protocol::apply_template>},
  });

  check_host(options_.access, exchange);
  check_origin(options_.access, exchange);
  // Clients differ on whether a base URL ends in /v1, so each route answers both ways.
  std::string_view path = exchange.path();
  if (path.starts_with("/v1/")) path.remove_prefix(3);
  if (path.starts_with(kModelRoute)) path = kModelRoute;
  const auto* route = std::ranges::find(kRoutes, path, &Route::path);
  if (route == kRoutes.end()) {
    if (path.starts_with("/responses/resp_"))
      throw Failure(404, "not_found", "fresco stores no responses; keep what POST /v1/responses gives");
    throw Failure(404, "unknown_url",
                  fmt::format("there is no route {:.100}; chat is at /v1/chat/completions", exchange.path()));
  }
  if (exchange.method() == "OPTIONS") {
    exchange.respond(200, kJson, "{}");
    return;
  }
  if (exchange.method() != route->method && (exchange.method() != "HEAD" || route->method != "GET")) {
    exchange.set_header("Allow", std::string(route->method));
    throw Failure(405, "method_not_allowed", fmt::format("{} takes {} requests only", exchange.path(), route->method));
  }
  if (route->needs_key) check_key(options_.access, exchange);
  (this->*route->serve)(exchange);
}

template <const PageFile& File>
void Server::page(Exchange& exchange) {
  exchange.set_header("Content-Security-Policy", kPagePolicy);
  exchange.set_header("X-Content-Type-Options", "nosniff");
  exchange.set_header("Cache-Control", "no-cache");
  exchange.respond(200, File.content_type, std::string(File.text));
}

void Server::health(Exchange& exchange) {
  services_.lifecycle.begin_work();
  exchange.respond(200, kJson, R"({"status":"ok"})");
}

void Server::models(Exchange& exchange) {
  exchange.respond(200, kJson, protocol::list_models(*services_.lifecycle.begin_work(), options_.defaults, started_));
}

void Server::model(Exchange& exchange) {
  const std::string id = exchange.path().substr(exchange.path().find(kModelRoute) + kModelRoute.size());
  const std::shared_ptr<Engine> engine = services_.lifecycle.begin_work();
  exchange.respond(200, kJson, protocol::describe_model(*engine, options_.defaults, started_, id));
}

void Server::metrics(Exchange& exchange) {
  exchange.respond(200, "text/plain; version=0.0.4", services_.metrics.text(services_.lifecycle.load()));
}

protocol::Defaults Server::defaults_for(const Engine& engine, BodyBudget::Share& share) const {
  protocol::Defaults defaults = options_.defaults;
  defaults.fingerprint = fingerprint(options_.settings + engine.device_name());
  defaults.tokenize = [&engine](std::string_view text, bool markers) { return engine.tokenize(text, markers); };
  defaults.fetch_image = [this, &share](const std::string& url) {
    return fetch_image(url, {options_.access.image_hosts, options_.defaults.max_image_bytes, options_.http.timeout},
                       [&](std::size_t bytes) { share.grow_by(bytes); });
  };
  return defaults;
}

template <Server::Parser Parse>
void Server::generate(Exchange& exchange) {
  std::shared_ptr<Relay> relay;
  bool streamed = false;
  try {
    std::shared_ptr<Engine> engine = services_.lifecycle.begin_work();
    BodyBudget::Share share(body_budget_);
    protocol::Call call = Parse(read_body(exchange, share), defaults_for(*engine, share));
    streamed = call.stream;
    relay = std::make_shared<Relay>(services_, std::move(engine), std::move(call), exchange);
  } catch (const std::exception& error) {
    services_.metrics.count_request(Failure::from(error).status() == 503 ? "busy" : "invalid");
    throw;
  }
  if (streamed) {
    exchange.respond_with_events([relay](const Exchange::Send& send) { relay->stream(send); });
  } else {
    exchange.respond(200, kJson, relay->collect());
  }
}

template <Server::Query Answer>
void Server::query(Exchange& exchange) {
  const std::shared_ptr<Engine> engine = services_.lifecycle.begin_work();
  BodyBudget::Share share(body_budget_);
  exchange.respond(200, kJson, Answer(*engine, defaults_for(*engine, share), read_body(exchange, share)));
}

}  // namespace fresco::server
