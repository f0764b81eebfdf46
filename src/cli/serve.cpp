#include <fmt/format.h>
#include <sys/resource.h>

#include <ranges>
#include <thread>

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
  if (keys.size() == before) throw UsageError(fmt::format("{} holds no key; give one, or leave the flag out", source));
}

server::ServerOptions server_options(const ServeCommand& command) {
  server::ServerOptions options = command.server;
  options.defaults.model = command.alias.value_or(model_name(command.model));
  const EngineOptions& engine = command.engine;
  options.settings = fmt::format("{} {} {} {} {}", command.model.name.value_or(""), static_cast<int>(engine.quantize),
                                 engine.cuda_kernels, engine.tensor_parallel, engine.sparse_conditioning);

  if (command.template_kwargs) protocol::apply_template_kwargs(*command.template_kwargs, options.defaults);
  options.defaults.thinking = command.thinking.value_or(options.defaults.thinking);
  if (command.api_keys) add_keys(*command.api_keys, ',', "--api-key", options.access.keys);
  if (command.api_key_file) {
    add_keys(read_text_file(*command.api_key_file), '\n', command.api_key_file->string(), options.access.keys);
  }
  return options;
}

/// Each connection takes one, and the usual soft limit is 1,024.
void allow_all_descriptors() {
  rlimit limit{};
  getrlimit(RLIMIT_NOFILE, &limit);
  limit.rlim_cur = limit.rlim_max;
  setrlimit(RLIMIT_NOFILE, &limit);
}

void log_line(std::string_view line) { write_note(printable(line) + "\n"); }

}  // namespace

ExitCode run(const ServeCommand& command) {
  const server::ServerOptions options = server_options(command);
  allow_all_descriptors();
  catch_stop_signals();

  std::optional<Engine> engine;  // outlives the server
  server::Server server(options, log_line);
  const std::string& host = options.http.host;
  write_output(fmt::format("Listening on http://{}:{}\n", host.find(':') == std::string::npos ? host : "[" + host + "]",
                           server.port()));

  EngineOptions engine_options = command.engine;
  engine_options.on_load = until_stopped(progress_bar("Loading"));
  try {
    server.serve(engine.emplace(choose_model(command.model, command.engine), engine_options));
  } catch (const Stopped&) {
    return kSuccess;
  }
  log_line(fmt::format("Serving {} on {}, with a {}", options.defaults.model, engine->device_name(),
                       describe_plan(engine->context_tokens(), engine->offloaded_layers())));

  while (!stop_requested() && !engine->failed()) std::this_thread::sleep_for(kSignalPoll);
  if (engine->failed())
    throw Error(ErrorKind::device, "the device has failed for good; check it with nvidia-smi, and start again");
  log_line(fmt::format("Stopping, in at most {}s; a second signal stops at once", options.drain_timeout.count()));
  return kSuccess;
}

}  // namespace fresco::cli
