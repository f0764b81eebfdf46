#include <fmt/format.h>
#include <fmt/ranges.h>

#include <algorithm>
#include <cerrno>
#include <fstream>
#include <system_error>

#include "base/host.h"
#include "base/stopwatch.h"
#include "base/text.h"
#include "cli/commands.h"
#include "cli/inputs.h"
#include "cli/models.h"
#include "cli/signals.h"
#include "cli/terminal.h"
#include "engine/memory_plan.h"

namespace fresco::cli {
namespace {

constexpr std::chrono::milliseconds kInterruptPoll{10};

bool debug_canvas_is_on() {
  return environment_variable("FRESCO_DIFFUSION_DEBUG_CANVAS") == "1" ||
         environment_variable("MLXCEL_DIFFUSION_DEBUG_CANVAS") == "1";
}

Request make_request(const GenerateCommand& command) {
  Request request{.thinking = command.thinking, .drafts = command.trace.has_value(), .sampling = command.sampling};
  request.sampling.debug_canvas = debug_canvas_is_on();
  if (command.regex) request.constraint = {Constraint::Kind::regex, *command.regex, "--regex"};
  if (const auto& file = command.schema_file) {
    request.constraint = {Constraint::Kind::json_schema, read_text_file(*file), "--json-schema"};
  }
  std::vector<Image> images(command.images.size());
  std::ranges::transform(command.images, images.begin(), read_image_file);
  if (command.raw_prompt) {
    request.images = std::move(images);
    request.prompt = read_prompt(command);
    return request;
  }
  std::vector<Message> messages;
  if (command.system) {
    require_utf8(*command.system, "--system");
    messages.push_back({.role = Role::system, .content = *command.system});
  }
  std::vector<Part> parts(std::move_iterator(images.begin()), std::move_iterator(images.end()));
  parts.emplace_back(read_prompt(command));
  messages.push_back({.role = Role::user, .content = std::move(parts)});
  request.prompt = std::move(messages);
  return request;
}

class TraceFile {
 public:
  explicit TraceFile(const std::filesystem::path& path) : path_(path), file_(path) { check(); }

  void write(const Draft& draft) {
    file_ << fmt::format(R"({{"block":{},"step":{},"canvas":{},"argmax":{},"top_logit":{},"entropy":{}}})", draft.block,
                         draft.step, draft.canvas, draft.argmax, draft.top_logit, draft.entropy)
          << '\n'
          << std::flush;
    check();
  }

 private:
  void check() const {
    if (file_) return;
    throw std::runtime_error(fmt::format("cannot write {}: {}; give --trace another file", path_.string(),
                                         std::system_category().message(errno)));
  }

  std::filesystem::path path_;
  std::ofstream file_;
};

std::string_view name_of(FinishReason reason) {
  if (reason == FinishReason::cancelled) return "Aborted";
  return reason == FinishReason::stop ? "Stop" : "Length";
}

double per_second(std::int64_t count, double seconds) { return seconds > 0 ? static_cast<double>(count) / seconds : 0; }

void report_speed(const Finished& finished, bool profile) {
  const Usage& usage = finished.usage;
  const double seconds = usage.generation_seconds;
  write_note(fmt::format("[Generated {} tokens in {:.2f}s = {:.2f} tok/s]\n", usage.completion_tokens, seconds,
                         per_second(usage.completion_tokens, seconds)));
  if (!profile) return;
  write_note(
      fmt::format("[Diffusion Profile]\n"
                  "  Prompt: {} tokens in {:.3f}s = {:.2f} tok/s\n"
                  "  Canvas: {} tokens across {} blocks = {:.2f} tok/s\n"
                  "  Denoising: {} steps, work {} tokens = {:.2f} work tok/s\n"
                  "  Finish reason: {}\n",
                  usage.prompt_tokens, usage.prefill_seconds, per_second(usage.prompt_tokens, usage.prefill_seconds),
                  usage.canvas_tokens, usage.blocks, per_second(usage.canvas_tokens, seconds), usage.steps,
                  usage.work_tokens, per_second(usage.work_tokens, seconds), name_of(finished.reason)));
}

/// Shows each event where it belongs: the answer on standard output, and all else on standard error.
class Printer {
 public:
  Printer(bool debug_canvas, TraceFile* trace) : debug_canvas_(debug_canvas), trace_(trace) {}

  void operator()(const Started& started) { prompt_tokens_ = started.prompt_tokens; }

  void operator()(const Progress& progress) const {
    if (has_printed_) return;  // the status line would overwrite text
    show_status(progress.steps == 0
                    ? fmt::format("Reading the prompt: {} of {} tokens", progress.prefilled_tokens, prompt_tokens_)
                    : fmt::format("Denoising: step {}", progress.steps));
  }

  void operator()(const Draft& draft) const { trace_->write(draft); }

  void operator()(const Block& block) {
    if (!debug_canvas_) return;
    end_note_line();
    write_note(fmt::format("DIFFUSION_COMMIT block={} ids={}\n", block.index, fmt::join(block.tokens, ",")));
  }

  void operator()(const Reasoning& thought) {
    clear_status();
    write_note(thought.text);
    note_line_open_ = !thought.text.ends_with('\n');
  }

  void operator()(const Text& answer) {
    end_note_line();
    write_output(answer.text);
    answer_line_open_ = !answer.text.ends_with('\n');
  }

  void operator()(const ToolCall& /*call*/) const {}  // there are none without tools

  void operator()(const Finished& /*finished*/) { end_lines(); }

  void end_lines() {
    end_note_line();
    if (std::exchange(answer_line_open_, false)) write_output("\n");
  }

 private:
  void clear_status() {
    if (!std::exchange(has_printed_, true)) show_status("");
  }

  void end_note_line() {
    clear_status();
    if (std::exchange(note_line_open_, false)) write_note("\n");
  }

  bool debug_canvas_;
  TraceFile* trace_;
  int prompt_tokens_ = 0;
  bool has_printed_ = false;
  bool note_line_open_ = false;
  bool answer_line_open_ = false;
};

Finished print_reply(Stream& stream, Printer printer) {
  try {
    while (true) {
      if (stop_requested()) stream.cancel();
      const std::optional<Event> event = stream.next(kInterruptPoll);
      if (!event) continue;
      std::visit(printer, *event);
      if (const auto* finished = std::get_if<Finished>(&*event)) return *finished;
    }
  } catch (const Error&) {
    printer.end_lines();
    throw;
  }
}

}  // namespace

ExitCode run(const GenerateCommand& command) {
  const Request request = make_request(command);
  std::optional<TraceFile> trace;
  if (command.trace) trace.emplace(*command.trace);

  EngineOptions options = command.engine;
  options.vision = options.vision && !command.images.empty();
  options.prefix_cache = false;  // there is no second request
  options.on_load = progress_bar("Loading");
  const std::filesystem::path model = choose_model(command.model, options);
  const Stopwatch watch;
  Engine engine(model, options);
  const double load_seconds = watch.seconds();
  Stream stream = engine.submit(request);
  catch_stop_signals();
  write_note(fmt::format("[Loaded in {:.2f}s on {}; {}]\n", load_seconds, engine.device_name(),
                         describe_plan(engine.context_tokens(), engine.offloaded_layers())));

  const Finished finished = print_reply(stream, {request.sampling.debug_canvas, trace ? &*trace : nullptr});
  report_speed(finished, command.profile);
  return finished.reason == FinishReason::cancelled ? kInterrupted : kSuccess;
}

}  // namespace fresco::cli
