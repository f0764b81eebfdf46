#include <fmt/format.h>

#include <cstdlib>
#include <ranges>
#include <thread>

#include "base/host.h"
#include "base/os.h"
#include "base/text.h"
#include "cli/commands.h"
#include "cli/inputs.h"
#include "cli/models.h"
#include "cli/signals.h"
#include "cli/terminal.h"
#include "runtime/memory_plan.h"

namespace fresco::cli {
namespace {

constexpr std::chrono::milliseconds kSignalPoll{20};

/// A source that holds no key is an error, as it would leave the server open.
void add_keys(std::string_view text, char separator, const std::string& source, std::vector<std::string>& keys) {
  const std::size_t before = keys.size();
  for (const auto piece : std::views::split(text, separator)) {
    const std::string_view key = trim({piece.begin(), piece.end()});
    if (!key.empty() && (separator != '\n' || !key.starts_with('#'))) keys.emplace_back(key);
  }
  if (keys.size() == before) throw UsageError(fmt::format("{} holds no key; give one, or leave it out", source));
}

/// A variable that is set but blank is most often a secret that failed to arrive, so it is an error too.
std::vector<std::string> keys_in_variable(const char* name) {
  std::vector<std::string> keys;
  const char* value = std::getenv(name);  // NOLINT(concurrency-mt-unsafe): no thread sets variables
  if (value != nullptr) add_keys(value, ',', name, keys);
  return keys;
}

std::vector<std::string> read_keys(const ServeCommand& command) {
  std::vector<std::string> keys = keys_in_variable("LLAMA_API_KEY");
  std::ranges::copy(keys_in_variable("LLAMA_ARG_API_KEY"), std::back_inserter(keys));
  keys_in_variable("LLAMA_ARG_API_KEY_FILE");  // only checks that it is not blank; the path comes in `command`
  if (command.api_keys) {
    keys.clear();  // a flag wins over its variable
    add_keys(*command.api_keys, ',', "--api-key", keys);
  }
  if (command.api_key_file) {
    add_keys(read_text_file(*command.api_key_file), '\n', command.api_key_file->string(), keys);
  }
  if (keys.empty() && command.requires_key) {
    throw UsageError("this server needs an API key; set LLAMA_API_KEY, or let anyone in with --require-api-key off");
  }
  return keys;
}

server::ServerOptions server_options(const ServeCommand& command) {
  server::ServerOptions options = command.server;
  options.defaults.model = command.alias.value_or(model_name(command.model));
  options.settings = settings_text(command.model, command.engine);
  options.defaults.adapters = adapter_names(command.engine, options.defaults.model);

  if (command.template_kwargs)
    protocol::apply_template_kwargs(*command.template_kwargs, "--chat-template-kwargs", options.defaults);
  options.defaults.thinking = command.thinking.value_or(options.defaults.thinking);
  options.access.keys = read_keys(command);
  return options;
}

/// glibc gives each thread an arena, up to eight for each core. Each arena keeps what was freed in it, and reserves 64
/// MiB of address space, so the process would take many times what the requests' budget counts.
void limit_allocator_arenas() {
  const bool has_address_limit = available_address_space() != SIZE_MAX;
  os::limit_allocator_arenas(has_address_limit ? 1 : 2);
}

void log_line(std::string_view line) { write_note(printable(line) + "\n"); }

}  // namespace

ExitCode run(const ServeCommand& command) {
  check_canvas_policy(command.engine, command.server.defaults.sampling);
  const server::ServerOptions options = server_options(command);
  os::allow_all_descriptors();  // each connection takes one, and the usual limit is 1,024 or less
  limit_allocator_arenas();
  catch_stop_signals();

  std::optional<Engine> engine;  // outlives the server
  server::Server server(options, log_line);
  const std::string& host = options.http.host;
  write_output(fmt::format("Listening on http://{}:{}\n", host.find(':') == std::string::npos ? host : "[" + host + "]",
                           server.port()));
  if (options.access.keys.empty() && !server.is_on_loopback()) {
    log_line(
        "Warning: the server listens beyond this machine and has no API key, so anyone who can reach it can use it; "
        "give --api-key");
  }

  EngineOptions engine_options = command.engine;
  engine_options.on_load = until_stopped(progress_bar("Loading"));
  try {
    const std::filesystem::path model = choose_model(command.model, engine_options);
    server.serve(engine.emplace(model, engine_options));
  } catch (const Stopped&) {
    return kSuccess;
  }
  show_warnings(*engine);
  log_line(fmt::format("Serving {} on {}, with a {}", options.defaults.model, engine->device_name(),
                       describe_plan(engine->context_tokens(), engine->offloaded_layers())));

  while (!stop_requested() && !engine->failed()) std::this_thread::sleep_for(kSignalPoll);
  require_working_device(*engine);
  log_line(fmt::format("Stopping, in at most {}s; a second signal stops at once", options.drain_timeout.count()));
  return kSuccess;
}

}  // namespace fresco::cli
