#include "protocol/ollama_writer.h"

#include <fmt/format.h>

#include <cmath>
#include <ctime>
#include <nlohmann/json.hpp>

#include "base/overloaded.h"
#include "base/stopwatch.h"
#include "base/text.h"
#include "protocol/ollama_models.h"
#include "protocol/wire.h"

namespace fresco::protocol {
namespace {

using nlohmann::json;

std::int64_t nanoseconds(double seconds) { return std::llround(seconds * 1e9); }

/// Ollama's Python client also ends a line at each of Unicode's line separators, so those are escaped.
std::string as_line(std::string text) {
  text = replace_all(text, "\xC2\x85", R"(\u0085)");
  text = replace_all(text, "\xE2\x80\xA8", R"(\u2028)");
  return replace_all(text, "\xE2\x80\xA9", R"(\u2029)") + "\n";
}

class OllamaWriter final : public Writer {
 public:
  OllamaWriter(OllamaRoute route, std::string model) : route_(route), model_(std::move(model)) {}

  [[nodiscard]] const char* stream_type() const override { return "application/x-ndjson"; }

  /// NDJSON has no comments, and clients fail on an empty line.
  [[nodiscard]] std::string ping() const override { return as_line(to_text(response({}))); }

  std::string frames(int /*choice*/, const Event& event) override {
    const Overloaded frame_of{
        [&](const Reasoning& more) { return as_line(to_text(response({.reasoning = more.text}))); },
        [&](const Text& more) { return as_line(to_text(response({.text = more.text}), more.odds)); },
        [&](const ToolCall& call) { return as_line(to_text(response({.calls = {call}}, streamed_calls_++))); },
        [](const auto& /*other*/) { return std::string(); }};
    return std::visit(frame_of, event);
  }

  std::string error_frame(const Failure& failure) override { return as_line(failure.body(Dialect::ollama)); }

  [[nodiscard]] std::string last_frames(std::span<const Reply> replies) const override {
    return as_line(to_text(with_ending(response({}), replies.front().finished)));
  }

  [[nodiscard]] std::string body(std::span<const Reply> replies) const override {
    if (replies.empty()) {
      json loaded = response({});
      loaded.update({{"done", true}, {"done_reason", "load"}});
      return to_text(loaded);
    }
    const Reply& reply = replies.front();
    return to_text(with_ending(response(reply), reply.finished), reply.odds);
  }

 private:
  /// A stream's chunks and a whole response have one shape.
  [[nodiscard]] json response(const Reply& reply, int first_call = 0) const {
    json said{{route_ == OllamaRoute::chat ? "content" : "response", reply.text}};
    if (!reply.reasoning.empty()) said["thinking"] = reply.reasoning;
    for (int index = first_call; const ToolCall& call : reply.calls) {
      const json function{
          {"index", index}, {"name", call.name}, {"arguments", parse_json(call.arguments, "a call's arguments")}};
      said["tool_calls"].push_back({{"id", fmt::format("call_{}_{}", tag_, index)}, {"function", function}});
      index += 1;
    }
    json members{{"model", model_}, {"created_at", ollama_time(std::time(nullptr))}, {"done", false}};
    if (route_ == OllamaRoute::chat) {
      said["role"] = "assistant";
      members["message"] = std::move(said);
    } else {
      members.update(said);
    }
    return members;
  }

  [[nodiscard]] json with_ending(json members, const Finished& finished) const {
    const Usage& usage = finished.usage;
    const bool is_whole = finished.reason == FinishReason::stop || finished.reason == FinishReason::tool_calls;
    members.update({{"done", true},
                    {"done_reason", is_whole ? "stop" : "length"},
                    {"total_duration", nanoseconds(since_request_.seconds())},
                    {"load_duration", 0},
                    {"prompt_eval_count", usage.prompt_tokens},
                    {"prompt_eval_duration", nanoseconds(usage.prefill_seconds)},
                    {"eval_count", usage.completion_tokens},
                    {"eval_duration", nanoseconds(usage.generation_seconds)}});
    return members;
  }

  static std::string to_text(const json& members, std::span<const TokenOdds> odds = {}) {
    if (odds.empty()) return to_json_text(members);
    std::string text = open_member(members, "logprobs");
    write_list(odds, odds_json, text);
    text += '}';
    return text;
  }

  OllamaRoute route_;
  std::string model_;
  std::string tag_ = random_tag();
  Stopwatch since_request_;
  int streamed_calls_ = 0;
};

}  // namespace

std::unique_ptr<Writer> make_ollama_writer(OllamaRoute route, std::string model) {
  return std::make_unique<OllamaWriter>(route, std::move(model));
}

}  // namespace fresco::protocol
