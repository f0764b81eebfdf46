#include <fmt/format.h>
#include <fmt/ranges.h>

#include <algorithm>
#include <cerrno>
#include <fstream>
#include <system_error>

#include "base/host.h"
#include "base/text.h"
#include "cli/commands.h"
#include "cli/inputs.h"
#include "cli/models.h"
#include "cli/outputs.h"
#include "cli/reply_printer.h"
#include "cli/terminal.h"

namespace fresco::cli {
namespace {

bool debug_canvas_is_on() {
  return environment_variable("FRESCO_DIFFUSION_DEBUG_CANVAS") == "1" ||
         environment_variable("MLXCEL_DIFFUSION_DEBUG_CANVAS") == "1";
}

Request make_request(const GenerateCommand& command) {
  Request request{.thinking = command.thinking.value_or(!command.fill && !command.prediction_file),
                  .drafts = command.trace || (command.live && can_redraw()),
                  .count_experts = command.profile,
                  .sampling = command.sampling};
  request.sampling.debug_canvas = debug_canvas_is_on();
  if (command.fill) request.start = Fill{*command.fill};
  if (command.prediction_file) request.start = Prediction{read_text_file(*command.prediction_file)};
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

std::vector<std::filesystem::path> input_files(const GenerateCommand& command) {
  std::vector<std::filesystem::path> files(command.images.begin(), command.images.end());
  for (const auto& file : {command.prompt_file, command.schema_file, command.prediction_file}) {
    if (file) files.push_back(*file);
  }
  return files;
}

class TraceFile {
 public:
  explicit TraceFile(const std::filesystem::path& path) : path_(path), file_(path) { check(); }

  void write(const Draft& draft) {
    file_ << fmt::format(R"({{"block":{},"step":{},"schedule":{},"canvas":{},"argmax":{},"top_logit":{},"entropy":{})",
                         draft.block, draft.step, draft.schedule, draft.canvas, draft.argmax, draft.top_logit,
                         draft.entropy);
    if (!draft.untempered_entropy.empty())
      file_ << fmt::format(R"(,"untempered_entropy":{})", draft.untempered_entropy);
    file_ << "}\n" << std::flush;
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

}  // namespace

ExitCode run(const GenerateCommand& command) {
  const Request request = make_request(command);
  EngineOptions options = command.engine;
  options.vision = options.vision && !command.images.empty();
  options.prefix_cache = false;  // there is no second request
  const std::filesystem::path model = choose_model(command.model, options);

  std::optional<TraceFile> trace;
  if (command.trace) {
    refuse_overwriting("--trace", *command.trace, model, input_files(command));
    for (const Adapter& adapter : options.adapters) refuse_overwriting("--trace", *command.trace, adapter.folder, {});
    trace.emplace(*command.trace);
  }
  Engine engine = load_engine(model, options, true, &request);
  Stream stream = engine.submit(request);

  std::vector<double> step_seconds;
  const auto on_event = [&](const Event& event) {
    if (const auto* draft = std::get_if<Draft>(&event); draft != nullptr && trace) trace->write(*draft);
    if (const auto* pass = std::get_if<Progress>(&event); pass != nullptr && pass->step_seconds)
      step_seconds.push_back(*pass->step_seconds);
  };
  const Finished finished =
      print_reply(stream, {.live = command.live, .debug_canvas = request.sampling.debug_canvas, .on_event = on_event})
          .finished;
  report_cut(finished, request.sampling, engine.context_tokens());
  report_speed(finished.usage);
  if (command.profile) report_profile(finished, step_seconds);
  return finished.reason == FinishReason::cancelled ? kInterrupted : kSuccess;
}

}  // namespace fresco::cli
