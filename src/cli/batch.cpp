// `fresco batch`: answers a file of requests in OpenAI's batch format, with the parsers and writers of the HTTP API.
#include <fmt/ranges.h>
#include <unistd.h>

#include <algorithm>
#include <list>
#include <nlohmann/json.hpp>
#include <ranges>

#include "base/digest.h"
#include "base/json.h"
#include "base/stopwatch.h"
#include "cli/batch_results.h"
#include "cli/commands.h"
#include "cli/inputs.h"
#include "cli/models.h"
#include "cli/outputs.h"
#include "cli/signals.h"
#include "cli/terminal.h"
#include "server/flag_names.h"

namespace fresco::cli {
namespace {

using protocol::Failure;

constexpr std::chrono::milliseconds kPoll{5};
/// Beyond those that run, as many requests again are ready, so that a slot never waits for the tokenizer.
constexpr int kRequestsPerSlot = 2;

struct Route {
  std::string_view url;
  protocol::Call (*parse)(std::string, const protocol::Defaults&);
};

constexpr auto kRoutes = std::to_array<Route>({{"/v1/chat/completions", protocol::parse_chat},
                                               {"/v1/completions", protocol::parse_completion},
                                               {"/v1/responses", protocol::parse_response},
                                               {"/v1/messages", protocol::parse_message},
                                               {"/v1/systemone", protocol::parse_questions}});

struct Line {
  std::string_view text;
  ResultKey key;
};

/// A line's id is a hash of its text and of `model`, which names the weights. So a line that was changed is not taken
/// for done, and one that only moved is.
std::vector<Line> split_lines(std::string_view input, const std::string& model) {
  constexpr std::size_t kIdBytes = 12;
  constexpr std::string_view kBlanks = " \t\r";
  std::vector<Line> lines;
  std::map<Digest, int> copies;
  int number = 0;
  for (const auto piece : std::views::split(input, '\n')) {
    number += 1;
    std::string_view text(piece.begin(), piece.end());
    text = text.substr(0, text.find_last_not_of(kBlanks) + 1);
    if (text.empty()) continue;
    const Digest content = sha256({std::as_bytes(std::span(model)), std::as_bytes(std::span(text))});
    const Digest digest = sha256({bytes_of(content), bytes_of(++copies[content])});
    const std::string id = fmt::format("{}{:02x}", kResultIdPrefix, fmt::join(std::span(digest).first(kIdBytes), ""));
    lines.push_back({text, {id, number}});
  }
  return lines;
}

const Route& route_of(const Field& request) {
  request["method"].expect("POST");
  const auto* route = std::ranges::find(kRoutes, request["url"].text_view(), &Route::url);
  if (route == kRoutes.end())
    request["url"].refuse(fmt::format("{}", fmt::join(std::views::transform(kRoutes, &Route::url), ", ")));
  return *route;
}

/// A line whose request is in the engine.
struct Task {
  ResultKey key;
  protocol::Dialect dialect = protocol::Dialect::openai;
  std::unique_ptr<protocol::Writer> writer;
  std::vector<Stream> streams;
  std::vector<Reply> replies;

  /// Takes the events that have come, after waiting up to `wait` for one. Returns whether all replies are whole.
  bool collect(std::chrono::milliseconds wait) {
    for (std::size_t i = 0; i < streams.size(); ++i) {
      while (const std::optional<Event> event = streams[i].done() ? std::nullopt : streams[i].next(wait)) {
        replies[i].add(*event);
        wait = {};
      }
      if (!streams[i].done()) wait = {};
    }
    return std::ranges::all_of(streams, &Stream::done);
  }
};

class BatchRun {
 public:
  BatchRun(Engine& engine, protocol::Defaults defaults, BatchResults& results, std::size_t total)
      : engine_(engine),
        defaults_(std::move(defaults)),
        results_(results),
        total_(total),
        done_(results.kept().size()) {
    for (const auto& [id, custom_id] : results.kept()) custom_ids_.insert(custom_id);
  }

  void answer(std::span<const Line> lines, int slots) {
    while ((!lines.empty() || !tasks_.empty()) && !stop_requested()) {
      const bool has_room = !lines.empty() && std::ssize(tasks_) < std::ptrdiff_t{kRequestsPerSlot} * slots;
      if (has_room) {
        start(lines.front());
        lines = lines.subspan(1);
      }
      collect(has_room ? std::chrono::milliseconds::zero() : kPoll);
    }
  }

  [[nodiscard]] bool is_complete() const { return done_ == total_; }

  [[nodiscard]] std::string progress() const {
    return fmt::format("{} of {} requests, {} failed, {:.0f} tokens/s", done_, total_, failed_,
                       static_cast<double>(tokens_) / watch_.seconds());
  }

 private:
  void start(const Line& line) {
    Task task{line.key};
    try {
      if (line.text.size() > server::kMaxBodyBytes) {
        throw Failure(413, "request_too_large",
                      fmt::format("the line has over {} MiB; send less", server::kMaxBodyBytes >> 20U));
      }
      const Field request = Field::from_user(std::string(line.text), "the line");
      task.key.custom_id = request["custom_id"].text();
      if (!custom_ids_.insert(*task.key.custom_id).second)
        request["custom_id"].reject("is that of another line; make each unique");
      const Route& route = route_of(request);
      task.dialect = protocol::dialect_of(route.url);
      const Field body = request["body"];
      if (!body.json().is_object()) body.refuse("a JSON object");
      if (body["stream"].boolean(false)) body["stream"].reject("is not possible in a batch; leave it out");

      protocol::Call call = route.parse(to_json_text_as_written(body.json()), defaults_);
      task.streams = protocol::submit(engine_, call);
      task.replies.resize(task.streams.size());
      task.writer = std::move(call.writer);
    } catch (const std::exception& error) {
      record_failure(task, error);
      return;
    }
    tasks_.push_back(std::move(task));
  }

  void collect(std::chrono::milliseconds wait) {
    for (auto task = tasks_.begin(); task != tasks_.end();) {
      task = collect(*task, std::exchange(wait, {})) ? tasks_.erase(task) : std::next(task);
    }
  }

  /// Returns whether the task has its result.
  bool collect(Task& task, std::chrono::milliseconds wait) {
    std::string body;
    try {
      if (!task.collect(wait)) return false;
      body = task.writer->body(task.replies);
    } catch (const std::exception& error) {
      record_failure(task, error);
      return true;
    }
    results_.add_success(task.key, body);
    for (const Reply& reply : task.replies) tokens_ += reply.finished.usage.completion_tokens;
    count_result();
    return true;
  }

  void record_failure(const Task& task, const std::exception& error) {
    require_working_device(engine_);
    const Failure failure = Failure::from(error);
    results_.add_failure(task.key,
                         {failure.status(), failure.code(), server::with_flag_names(failure.what()), failure.field()},
                         task.dialect);
    failed_ += 1;
    count_result();
  }

  /// A terminal has one line that changes. A log gets a line for each tenth.
  void count_result() {
    const auto tenths = [&] { return 10 * done_ / total_; };
    const std::size_t before = tenths();
    done_ += 1;
    show_status(progress());
    if (isatty(STDERR_FILENO) == 0 && tenths() > before && !is_complete()) write_note(progress() + "\n");
  }

  Engine& engine_;
  protocol::Defaults defaults_;
  BatchResults& results_;
  std::set<std::string> custom_ids_;
  std::list<Task> tasks_;
  std::size_t total_;
  std::size_t done_;
  std::size_t failed_ = 0;
  std::int64_t tokens_ = 0;
  Stopwatch watch_;
};

protocol::Defaults defaults_of(const BatchCommand& command) {
  const std::string model = model_name(command.model);
  return {.model = model,
          .adapters = adapter_names(command.engine, model),
          .sampling = command.sampling,
          .thinking = command.thinking.value_or(true)};
}

}  // namespace

ExitCode run(const BatchCommand& command) {
  check_canvas_policy(command.engine, command.sampling);
  protocol::Defaults defaults = defaults_of(command);
  const std::string input = read_batch_file(command.input);
  std::vector<Line> lines = split_lines(input, defaults.model + adapters_text(command.engine));
  const std::size_t total = lines.size();
  if (total == 0) throw UsageError(fmt::format("{} has no requests; give one on each line", command.input.string()));
  EngineOptions options = command.engine;
  const std::filesystem::path model = choose_model(command.model, options);
  refuse_overwriting("--output", command.output, model, {command.input});
  for (const Adapter& adapter : options.adapters) refuse_overwriting("--output", command.output, adapter.folder, {});

  std::set<std::string> ids;
  for (const Line& line : lines) ids.insert(line.key.id);
  BatchResults results(command.output, ids);
  std::erase_if(lines, [&](const Line& line) { return results.kept().contains(line.key.id); });
  if (lines.size() < total) write_note(fmt::format("[{} of {} requests are done]\n", total - lines.size(), total));
  if (lines.empty()) return kSuccess;

  Engine engine = load_engine(model, options, true);
  defaults.fingerprint = server::fingerprint(settings_text(command.model, command.engine), engine);
  defaults.model_mode = engine.model_info().mode;
  defaults.tokenize = [&engine](std::string_view text, bool markers) { return engine.tokenize(text, markers); };
  BatchRun batch(engine, std::move(defaults), results, total);
  batch.answer(lines, command.engine.parallel);
  show_status("");
  write_note(
      fmt::format("[{}{}]\n", batch.progress(), batch.is_complete() ? "" : "; the same command goes on from here"));
  return batch.is_complete() ? kSuccess : kInterrupted;
}

}  // namespace fresco::cli
