#include "server/server.h"

#include <fmt/ranges.h>

#include <algorithm>
#include <array>

#include "base/digest.h"
#include "base/json.h"
#include "protocol/failure.h"
#include "protocol/markdown_tree.h"
#include "protocol/ollama_models.h"
#include "protocol/queries.h"
#include "server/image_fetcher.h"
#include "server/page.h"
#include "tokenizer/tokenizer.h"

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

/// `memory` grows by what the body takes, and then by what parsing it will take.
std::string read_json_body(Exchange& exchange, MemoryLease& memory) {
  constexpr std::size_t kGrowingCopies = 3;  // a growing string briefly holds its old and its doubled buffer
  const std::size_t copies = exchange.header("Content-Length") ? 1 : kGrowingCopies;
  std::string body = exchange.read_body([&](std::size_t bytes) { memory.grow_to(bytes * copies); });
  memory.grow_to(json_working_bytes(body));
  return body;
}

/// Responds with what `answer` makes of the body. The response is charged to `meter` until the client has read it.
template <class Answer>
void respond_to_body(Exchange& exchange, const std::shared_ptr<MemoryMeter>& meter, const Answer& answer) {
  std::string response;
  {
    MemoryLease parsing(meter);
    response = answer(read_json_body(exchange, parsing), meter);
  }
  exchange.after_response([unread = std::make_shared<MemoryLease>(meter, response.capacity())](bool) {});
  exchange.respond(200, kJson, std::move(response));
}

/// Clients differ on whether a base URL ends in /v1, so each route answers both ways.
std::string_view without_version(std::string_view path) { return path.starts_with("/v1/") ? path.substr(3) : path; }

/// Returns null unless `path` is one of the chat page's.
const PageFile* find_page_file(std::string_view path) {
  if (!path.starts_with('/')) return nullptr;
  const std::span<const PageFile> files = page_files();
  const auto file = std::ranges::find(files, path == "/" ? "page.html" : path.substr(1), &PageFile::name);
  return file != files.end() ? &*file : nullptr;
}

}  // namespace

std::string fingerprint(const std::string& settings, const Engine& engine) {
  const std::string all = settings + engine.device_name();
  const Digest digest = sha256({std::as_bytes(std::span(all))});
  return fmt::format("fresco-{}-{:02x}", version(), fmt::join(std::span(digest).first(4), ""));
}

struct Server::Route {
  std::string_view method;
  std::string_view path;
  void (Server::*serve)(Exchange&);
  bool needs_key = true;
};

Server::Server(ServerOptions options, Log log)
    : options_(with_own_host_allowed(std::move(options))),
      services_{.log = std::move(log)},
      memory_(std::make_shared<MemoryBudget>(options_.request_memory_bytes.value_or(MemoryBudget::default_bytes()))),
      http_(options_.http, {.handle = [this](Exchange& exchange) { handle(exchange); },
                            .on_malformed = [this](const Failure& failure) { log_refusal("A request", failure); },
                            .has_room_for_thread = [this] { return memory_->has_room_for_thread(); }}) {}

Server::~Server() { services_.lifecycle.drain(options_.drain_timeout); }

const Server::Route* Server::find_route(std::string_view path) {
  static constexpr auto kRoutes = std::to_array<Route>({
      {"GET", "/", &Server::page, false},
      {"POST", "/markdown", &Server::markdown},
      {"GET", "/health", &Server::health, false},
      {"GET", "/models", &Server::list<protocol::list_models>},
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
      {"POST", "/api/chat", &Server::generate<protocol::parse_ollama_chat>},
      {"POST", "/api/generate", &Server::generate<protocol::parse_ollama_generate>},
      {"POST", "/api/show", &Server::query<protocol::ollama_show>},
      {"GET", "/api/tags", &Server::list<protocol::ollama_tags>},
      {"GET", "/api/ps", &Server::list<protocol::ollama_running>},
      {"GET", "/api/version", &Server::ollama_version},
  });

  path = without_version(path);
  if (path.starts_with(kModelRoute)) path = kModelRoute;
  if (find_page_file(path) != nullptr) path = "/";
  const auto* route = std::ranges::find(kRoutes, path, &Route::path);
  return route != kRoutes.end() ? route : nullptr;
}

void Server::handle(Exchange& exchange) {
  const Route* route = find_route(exchange.path());
  try {
    dispatch(route, exchange);
  } catch (const std::exception& error) {
    const Failure failure = Failure::from(error);
    // A 503 is a health check's normal answer while the server is not ready, so it is not logged.
    const bool is_health_answer = route != nullptr && route->serve == &Server::health && failure.status() == 503;
    // Any other path is the client's own text.
    const bool is_fixed_path = route != nullptr && route->path != kModelRoute;
    if (!is_health_answer) log_refusal(is_fixed_path ? exchange.path() : "A request", failure);
    exchange.refuse(failure);
  }
}

// An error's message may quote the client, and so may the deeper parts of a field's path, such as a schema's keys. So
// neither is logged.
void Server::log_refusal(std::string_view route, const Failure& failure) const {
  std::string line = fmt::format("{} refused with {}", route, failure.status());
  if (!failure.code().empty()) line += fmt::format(" {}", failure.code());
  const std::string& field = failure.field();
  if (!field.empty()) line += fmt::format(", for the field {}", field.substr(0, field.find('.')));
  services_.log(line);
}

void Server::dispatch(const Route* route, Exchange& exchange) {
  check_host(options_.access, exchange);
  check_origin(options_.access, exchange);
  if (route == nullptr) {
    protocol::refuse_ollama_route(exchange.path());
    if (exchange.path().find("/responses/resp_") != std::string::npos)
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

void Server::page(Exchange& exchange) {
  const PageFile& file = *find_page_file(without_version(exchange.path()));
  exchange.set_header("Content-Security-Policy", kPagePolicy);
  exchange.set_header("X-Content-Type-Options", "nosniff");
  exchange.set_header("Cache-Control", "no-cache");
  exchange.respond(200, file.content_type, std::string(file.text));
}

void Server::markdown(Exchange& exchange) {
  respond_to_body(exchange, memory_->open_account(), protocol::markdown_tree);
}

void Server::health(Exchange& exchange) {
  services_.lifecycle.begin_work();
  exchange.respond(200, kJson, R"({"status":"ok"})");
}

void Server::ollama_version(Exchange& exchange) { exchange.respond(200, kJson, protocol::ollama_version()); }

template <Server::Listing List>
void Server::list(Exchange& exchange) {
  const std::shared_ptr<Engine> engine = services_.lifecycle.begin_work();
  exchange.respond(200, kJson, List(*engine, defaults_for(*engine, exchange), started_));
}

void Server::model(Exchange& exchange) {
  const std::string id = exchange.path().substr(exchange.path().find(kModelRoute) + kModelRoute.size());
  const std::shared_ptr<Engine> engine = services_.lifecycle.begin_work();
  exchange.respond(200, kJson, protocol::describe_model(*engine, options_.defaults, started_, id));
}

void Server::metrics(Exchange& exchange) {
  exchange.respond(200, "text/plain; version=0.0.4",
                   services_.metrics.text(services_.lifecycle.load(), memory_->used_bytes()));
}

protocol::Defaults Server::defaults_for(const Engine& engine, const Exchange& exchange) const {
  protocol::Defaults defaults = options_.defaults;
  defaults.fingerprint = fingerprint(options_.settings, engine);
  defaults.model_mode = engine.model_info().mode;
  defaults.tenant = check_key(options_.access, exchange);
  defaults.memory = memory_->open_account();
  defaults.tokenize = [&engine, meter = defaults.memory](std::string_view text, bool markers) {
    const MemoryLease tokenizing(meter, text.size() * Tokenizer::kWorkingBytesPerByte);
    return engine.tokenize(text, markers);
  };
  defaults.fetch_image = [this, fetched = std::make_shared<MemoryLease>(defaults.memory)](const std::string& url) {
    constexpr std::size_t kCopies = 4;  // the image is copied as it grows, and as the conversation is arranged
    return fetch_image(url, {options_.access.image_hosts, options_.defaults.max_image_bytes, options_.http.timeout},
                       [&](std::size_t bytes) { fetched->grow_by(bytes * kCopies); });
  };
  return defaults;
}

template <Server::Parser Parse>
void Server::generate(Exchange& exchange) {
  std::shared_ptr<Relay> relay;
  const char* stream_type = nullptr;
  try {
    std::shared_ptr<Engine> engine = services_.lifecycle.begin_work();
    const protocol::Defaults defaults = defaults_for(*engine, exchange);
    MemoryLease parsing(defaults.memory);
    protocol::Call call = Parse(read_json_body(exchange, parsing), defaults);
    if (call.choices == 0) {
      exchange.respond(200, kJson, call.writer->body({}));
      return;
    }
    if (call.stream) stream_type = call.writer->stream_type();
    relay = std::make_shared<Relay>(services_, std::move(engine), std::move(call), exchange);
  } catch (const std::exception& error) {
    services_.metrics.count_request(Failure::from(error).status() == 503 ? "busy" : "invalid");
    throw;
  }
  exchange.after_response([relay](bool delivered) {
    if (delivered) relay->mark_delivered();
  });
  if (stream_type != nullptr) {
    exchange.respond_with_events(stream_type, [relay](const Exchange::Send& send) { relay->stream(send); });
  } else {
    relay->respond_whole(exchange);
  }
}

template <Server::Query Answer>
void Server::query(Exchange& exchange) {
  const std::shared_ptr<Engine> engine = services_.lifecycle.begin_work();
  const protocol::Defaults defaults = defaults_for(*engine, exchange);
  respond_to_body(exchange, defaults.memory,
                  [&](std::string body, const auto& /*meter*/) { return Answer(*engine, defaults, std::move(body)); });
}

}  // namespace fresco::server
