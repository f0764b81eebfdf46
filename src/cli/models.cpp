#include "cli/models.h"

#include <fmt/ranges.h>

#include "base/error.h"
#include "base/stopwatch.h"
#include "base/text.h"
#include "checkpoint/schemes.h"
#include "checkpoint/synthetic.h"
#include "cli/signals.h"
#include "cli/terminal.h"
#include "engine/conversion.h"
#include "engine/inspection.h"
#include "engine/memory_plan.h"
#include "hub/download.h"
#include "hub/settings.h"
#include "hub/store.h"

namespace fresco::cli {
namespace {

namespace fs = std::filesystem;

constexpr int kPublishedLayers = 30;

bool is_path(const std::string& text) {
  std::error_code error;
  return fs::exists(text, error) || text.ends_with(".gguf") || !hub::ModelName::parse(text);
}

hub::ModelName parse_name(const std::string& text) {
  const auto name = hub::ModelName::parse(text);
  if (!name)
    throw UsageError(fmt::format("'{}' is no model's name; give owner/name, or owner/name:QUANT for GGUF", text));
  if (text.find('/') == std::string::npos) write_note(fmt::format("Using {}\n", name->text()));
  return *name;
}

/// A GGUF file's header is too long to fetch for this, so it is taken to have the published shape.
Config remote_config(hub::Client& client, const hub::Snapshot& snapshot, bool vision) {
  if (snapshot.is_gguf()) return synthetic_config(kPublishedLayers);
  const std::string name = snapshot.model.repository() + "/config.json";
  const Field root = Field::parse(client.get(snapshot.path_of(snapshot.files.back()), name).body, name);
  Config config = read_config(root, root["generation_config"]);
  name_scheme(root);
  if (vision) config.vision = read_vision_config(root);
  return config;
}

/// Unless it `must_run`, a model that fresco cannot run is fetched all the same.
fs::path fetch(const hub::ModelName& name, const ModelChoice& choice, const EngineOptions& engine, bool must_run) {
  const hub::Store store(choice.store);
  if (auto found = store.find(name)) return *found;
  if (choice.offline || hub::hub_is_offline()) {
    fail(ErrorKind::checkpoint,
         "{} is no path, and no whole snapshot of it is here; go online to download it, or see `fresco list`",
         name.text());
  }
  hub::Client client;
  const hub::Snapshot snapshot = hub::look_up(client, name);
  std::string fit;
  try {
    fit = foresee_fit(remote_config(client, snapshot, engine.vision), snapshot.bytes(), engine);
  } catch (const Error& error) {
    if (must_run || error.kind() != ErrorKind::checkpoint) throw;
    fit = fmt::format("will not run: {}", error.what());
  }
  write_note(
      printable(fmt::format("Downloading {} at {:.7}: {:.2f} GB into {}\nIt {}\n", name.text(), snapshot.revision,
                            gigabytes(snapshot.bytes()), store.folder_of(name).string(), fit)));
  const auto wait = [] { write_note("Waiting for another process that is downloading it\n"); };
  return hub::download(snapshot, store.folder_of(name), {wait, until_stopped(progress_bar("Downloading", true))});
}

}  // namespace

std::string model_name(const ModelChoice& choice) {
  const std::string text = choice.name.value_or(FRESCO_DEMO_MODEL);
  if (const auto name = hub::ModelName::parse(text); name && !is_path(text)) return name->name;
  return (fs::current_path() / text / "").lexically_normal().parent_path().filename();
}

fs::path choose_model(const ModelChoice& choice, const EngineOptions& engine) {
  if (!choice.name) {
    write_note(
        "Using the demo model, a toy that knows a few answers. For the real one, pass -m "
        "diffusiongemma-26B-A4B-it-4bit.\n");
    return fs::read_symlink("/proc/self/exe").parent_path().parent_path() / FRESCO_DEMO_MODEL;
  }
  return is_path(*choice.name) ? fs::path(*choice.name) : fetch(parse_name(*choice.name), choice, engine, true);
}

Engine load_engine(const ModelChoice& choice, EngineOptions options, bool catches_signals) {
  options.on_load = progress_bar("Loading");
  const fs::path model = choose_model(choice, options);
  const Stopwatch watch;
  Engine engine(model, options);
  if (catches_signals) catch_stop_signals();
  write_note(fmt::format("[Loaded in {:.2f}s on {}; {}]\n", watch.seconds(), engine.device_name(),
                         describe_plan(engine.context_tokens(), engine.offloaded_layers())));
  return engine;
}

ExitCode run(const DownloadCommand& command) {
  write_output(fetch(parse_name(command.model.name.value_or("")), command.model, command.engine, false).string() +
               "\n");
  return kSuccess;
}

ExitCode run(const ListCommand& command) {
  for (const hub::StoredModel& model : hub::Store(command.store).list()) {
    write_output(fmt::format("{:<56} {:>7.2f} GB  {}{}\n", model.name, gigabytes(model.bytes), model.place,
                             model.whole ? "" : ", incomplete"));
  }
  return kSuccess;
}

ExitCode run(const RemoveCommand& command) {
  const hub::ModelName name = parse_name(command.name);
  write_output(fmt::format("Removed {}: {:.2f} GB\n", name.text(), gigabytes(hub::Store(command.store).remove(name))));
  return kSuccess;
}

ExitCode run(const InspectCommand& command) {
  ModelChoice local = command.model;
  local.offline = true;
  const fs::path path = choose_model(local, command.engine);
  const Inspection found = inspect(path, command.engine);
  const Config& config = found.config;
  const std::size_t experts = found.weights.last_experts(config.layers());
  const std::vector<std::string>& unused = found.unused_tensors;
  std::string text = labelled("model", "{}", path.string()) + labelled("layout", "{}", found.layout);
  text += labelled("shape", "{} layers of width {}, {} of {} experts, {} tokens, {}", config.layers(), config.hidden,
                   config.top_k, config.experts, config.vocabulary, config.vision ? "with vision" : "text only");
  text += labelled(
      "tensors", "{} in {:.2f} GB, {}", found.tensors, gigabytes(found.stored_bytes),
      unused.empty() ? "all accounted for" : fmt::format("{} unused, such as {}", unused.size(), unused.front()));
  text += labelled("loaded", "{:.2f} GB: experts {:.2f}, vision {:.2f}, the rest {:.2f}",
                   gigabytes(found.weights.bytes), gigabytes(experts), gigabytes(found.weights.vision_bytes),
                   gigabytes(found.weights.bytes - experts - found.weights.vision_bytes));
  if (const int ranks = command.engine.tensor_parallel; ranks > 1) {
    text += labelled("a rank", "at most {:.3f} GB, of which {:.3f} are copied to all {}",
                     gigabytes(found.first_rank.bytes), gigabytes(found.first_rank.copied_bytes), ranks);
  }
  write_output(text + labelled("here", "{}", found.fit));
  return kSuccess;
}

ExitCode run(const QuantizeCommand& command) {
  const fs::path model = choose_model(command.model, command.engine);
  EngineOptions options = command.engine;
  options.on_load = until_stopped(progress_bar("Quantising", true));
  catch_stop_signals();
  try {
    save_quantised(model, command.output, options);
  } catch (const Stopped&) {
    return kInterrupted;
  }
  write_output(command.output.string() + "\n");
  return kSuccess;
}

}  // namespace fresco::cli
