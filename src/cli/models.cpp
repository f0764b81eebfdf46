#include "cli/models.h"

#include <fmt/ranges.h>

#include "base/error.h"
#include "base/os.h"
#include "base/stopwatch.h"
#include "base/text.h"
#include "checkpoint/raw_tensors.h"
#include "cli/conversion.h"
#include "cli/inspection.h"
#include "cli/signals.h"
#include "cli/terminal.h"
#include "engine/admission.h"
#include "hub/download.h"
#include "hub/preview.h"
#include "hub/settings.h"
#include "hub/store.h"
#include "runtime/memory_plan.h"

namespace fresco::cli {
namespace {

namespace fs = std::filesystem;

bool is_path(const std::string& text) {
  std::error_code error;
  return fs::exists(text, error) || text.ends_with(".gguf") || !hub::ModelName::parse(text);
}

hub::ModelName parse_name(const std::string& text) {
  const auto name = hub::ModelName::parse(text);
  if (!name)
    throw UsageError(fmt::format("'{}' is no model's name; give owner/name, or owner/name:QUANT for GGUF", text));
  return *name;
}

/// What a command must be able to do with a model, for its download to be worth starting.
enum class Need : std::uint8_t { nothing, reading, running };

/// Says how the model would fit, from its headers. The text starts with a verb. Throws an `Error` if it cannot meet
/// `need`.
std::string judge(hub::Client& client, const hub::Snapshot& snapshot, const EngineOptions& engine, Need need) try {
  const hub::Preview preview(client, snapshot);
  const std::string repository = snapshot.model.repository();
  Inspection found;
  try {
    found = inspect(preview.model(), engine);
  } catch (const DamagedFile&) {
    return "cannot be judged beforehand, as a header seems damaged";  // the download's hashes will tell
  } catch (const Error& error) {
    if (error.kind() != ErrorKind::checkpoint) throw;
    const std::string reason = replace_all(error.what(), preview.folder().string(), repository);
    if (need != Need::nothing) throw Error(ErrorKind::checkpoint, reason);
    return "will not run: " + reason;
  }
  if (!found.fits && need == Need::running) {
    fail(ErrorKind::device, "{} {}; `fresco download` fetches it all the same", repository, found.fit);
  }
  return fmt::format("{}. Its weights take {:.2f} GB once loaded", found.fit, gigabytes(found.weights.bytes));
} catch (const std::system_error& error) {
  return fmt::format("cannot be judged beforehand: {}", error.what());
}

void note_line(std::string_view line) {
  show_status("");
  write_note(printable(line) + "\n");
}

/// Says whose model a bare name means, or that a folder of the same name is passed over.
void note_meaning(const hub::ModelName& name) {
  const std::optional<fs::path> local = hub::find_in_current_folder(name);
  if (name.is_bare) {
    note_line("Using " + (local ? "./" + local->string() : name.text()));
  } else if (local) {
    note_line(fmt::format("Not using ./{0} for {1}, as its owner is unknown; to use it, give -m ./{0}", local->string(),
                          name.text()));
  }
}

bool is_offline(const ModelChoice& choice) { return choice.offline || hub::hub_is_offline(); }

fs::path fetch(const hub::ModelName& name, const ModelChoice& choice, const EngineOptions& engine, Need need) {
  if (is_offline(choice)) {
    fail(ErrorKind::checkpoint,
         "{} is no path, and no whole snapshot of it is here; go online to download it, or see `fresco list`",
         name.text());
  }
  hub::Session session(
      {.on_note = note_line, .on_progress = progress_bar("Downloading", true), .check_stop = throw_if_stopped});
  hub::Client client(session);
  const hub::Snapshot snapshot = hub::look_up(client, name);
  const std::string fit = snapshot.is_adapter() ? "is a LoRA adapter" : judge(client, snapshot, engine, need);
  const fs::path folder = hub::Store(choice.store).folder_of(name);
  note_line(fmt::format("Downloading {} at {:.7}: {:.2f} GB into {}", name.text(), snapshot.revision,
                        gigabytes(snapshot.bytes()), folder.string()));
  note_line("It " + fit);
  return hub::download(session, snapshot, folder);
}

fs::path find_or_fetch(const ModelChoice& choice, const EngineOptions& engine, Need need) {
  if (!choice.name) {
    write_note(
        "Using the demo model, a toy that knows a few answers. For the real one, pass -m "
        "diffusiongemma-26B-A4B-it-4bit, or see `fresco models`.\n");
    return os::program_path().parent_path().parent_path() / FRESCO_DEMO_MODEL;
  }
  if (is_path(*choice.name)) return *choice.name;
  const hub::ModelName name = parse_name(*choice.name);
  note_meaning(name);
  if (auto found = hub::Store(choice.store).find(name)) return *found;
  return fetch(name, choice, engine, need);
}

/// The path of a copy that needs no download, if there is one.
std::optional<fs::path> find_sound_copy(const hub::ModelName& name, const ModelChoice& choice) {
  const hub::Store store(choice.store);
  const std::optional<hub::CheckedModel> copy = store.check(name);
  if (!copy) return {};
  for (const fs::path& file : copy->damaged) {
    if (is_offline(choice)) fail(ErrorKind::checkpoint, "{} is damaged; go online to download it again", file.string());
    note_line(fmt::format("{} is damaged", file.string()));
  }
  if (!copy->damaged.empty()) return {};
  for (const fs::path& file : copy->changed) note_line(hub::changed_file_note(file));
  store.clear_pieces(name);
  return copy->path;
}

}  // namespace

std::string model_name(const ModelChoice& choice) {
  const std::string text = choice.name.value_or(FRESCO_DEMO_MODEL);
  if (const auto name = hub::ModelName::parse(text); name && !is_path(text)) return name->name;
  return (fs::current_path() / text / "").lexically_normal().parent_path().filename();
}

void note_unused_card(const EngineOptions& engine) {
  if (const auto reason = why_no_card(engine)) note_line("Using the CPU: " + *reason);
}

// A name without an owner is taken for a path, since no owner is the usual one for adapters.
void choose_adapters(const ModelChoice& choice, EngineOptions& engine) {
  for (Adapter& adapter : engine.adapters) {
    if (adapter.folder.empty()) throw UsageError("--lora names no adapter; give its folder, or owner/name");
    if (is_path(adapter.folder) || !adapter.folder.has_parent_path()) continue;
    hub::ModelName name = parse_name(adapter.folder);
    if (!name.quant.empty() && name.quant != hub::kAdapterQuant) {
      throw UsageError(fmt::format("--lora {} names a GGUF file; give the adapter in PEFT's format", name.text()));
    }
    name.quant = hub::kAdapterQuant;
    const std::optional<fs::path> found = hub::Store(choice.store).find(name);
    adapter.folder = found ? *found : fetch(name, choice, engine, Need::nothing);
  }
}

fs::path choose_model(const ModelChoice& choice, EngineOptions& engine) {
  note_unused_card(engine);
  choose_adapters(choice, engine);
  return find_or_fetch(choice, engine, Need::running);
}

std::string adapters_text(const EngineOptions& engine) {
  std::string text;
  for (const Adapter& adapter : engine.adapters) text += fmt::format(" {}={}", adapter.name, adapter.folder.string());
  return text;
}

std::string settings_text(const ModelChoice& choice, const EngineOptions& engine) {
  return fmt::format("{} {} {} {} {}{}", choice.name.value_or(""), static_cast<int>(engine.quantize),
                     engine.cuda_kernels, engine.tensor_parallel, engine.sparse_conditioning, adapters_text(engine));
}

std::vector<std::string> adapter_names(const EngineOptions& engine, const std::string& model) {
  std::vector<std::string> names;
  for (const Adapter& adapter : engine.adapters) {
    if (adapter.name.empty()) continue;
    if (adapter.name == model)
      throw UsageError(fmt::format("{} names both the model and an adapter; change it in --lora or --alias", model));
    names.push_back(adapter.name);
  }
  return names;
}

void check_canvas_policy(const EngineOptions& engine, const Sampling& defaults) {
  if (engine.canvas_policy == CanvasPolicy::fixed || !keeps_own_canvas(defaults)) return;
  throw UsageError("--canvas-policy load does not apply with --seed or a canvas length; leave one of them out");
}

void show_warnings(const Engine& engine) {
  for (const std::string& warning : engine.warnings()) write_note(fmt::format("Warning: {}\n", printable(warning)));
}

Engine load_engine(const fs::path& model, EngineOptions options, bool catches_signals, const Request* only_request) {
  options.on_load = progress_bar("Loading");
  const Stopwatch watch;
  Engine engine = only_request != nullptr ? Engine(model, options, *only_request) : Engine(model, options);
  if (catches_signals) catch_stop_signals();
  show_warnings(engine);
  write_note(fmt::format("[Loaded in {:.2f}s on {}; {}]\n", watch.seconds(), engine.device_name(),
                         describe_plan(engine.context_tokens(), engine.offloaded_layers())));
  return engine;
}

void require_working_device(const Engine& engine) {
  if (engine.failed())
    throw Error(ErrorKind::device, "the device has failed for good; start again, and try fresco check if it recurs");
}

ExitCode run(const DownloadCommand& command) {
  const hub::ModelName name = parse_name(command.model.name.value_or(""));
  EngineOptions engine = command.engine;
  note_unused_card(engine);
  choose_adapters(command.model, engine);
  note_meaning(name);
  const std::optional<fs::path> found = find_sound_copy(name, command.model);
  const fs::path path = found ? *found : fetch(name, command.model, engine, Need::nothing);
  write_output(path.string() + "\n");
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
  const hub::Store store(command.store);
  const hub::Removal removal = store.remove(name);
  write_output(fmt::format("Removed {}: {:.2f} GB\n", name.text(), gigabytes(removal.bytes)));
  if (!removal.left.empty()) {
    const std::string left =
        fmt::format("Left in {}: {}", store.folder_of(name).string(), fmt::join(removal.left, ", "));
    write_output(printable(replace_all(left, "\n", " ")) + "\n");
  }
  return kSuccess;
}

ExitCode run(const InspectCommand& command) {
  ModelChoice local = command.model;
  local.offline = true;
  EngineOptions engine = command.engine;
  const fs::path path = choose_model(local, engine);
  const Inspection found = inspect(path, engine);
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
  if (!engine.adapters.empty())
    text += labelled("adapters", "{:.3f} GB of that rest", gigabytes(found.weights.delta_bytes));
  if (const int ranks = command.engine.tensor_parallel; ranks > 1) {
    text += labelled("a rank", "at most {:.3f} GB, of which {:.3f} are copied to all {}",
                     gigabytes(found.first_rank.bytes), gigabytes(found.first_rank.copied_bytes), ranks);
  }
  write_output(text + labelled("here", "{}", found.fit));
  return kSuccess;
}

ExitCode run(const QuantizeCommand& command) {
  const fs::path model = find_or_fetch(command.model, command.engine, Need::reading);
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
