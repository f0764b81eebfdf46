#include "protocol/completion_writer.h"

#include <algorithm>
#include <ctime>
#include <nlohmann/json.hpp>

#include "base/json.h"
#include "protocol/wire.h"

namespace fresco::protocol {
namespace {

using nlohmann::json;

const char* name_of(FinishReason reason) {
  if (reason == FinishReason::tool_calls) return "tool_calls";
  return reason == FinishReason::stop ? "stop" : "length";
}

json usage_json(const Usage& usage) {
  return {{"prompt_tokens", usage.prompt_tokens},
          {"completion_tokens", usage.completion_tokens},
          {"total_tokens", usage.prompt_tokens + usage.completion_tokens},
          {"prompt_tokens_details", {{"cached_tokens", usage.cached_tokens}}},
          {"completion_tokens_details", {{"reasoning_tokens", usage.reasoning_tokens}}}};
}

/// The timings have llama.cpp's names where it has them, because clients display those.
json timings_json(const Usage& usage) {
  const auto ratio = [](double amount, double base) { return base > 0 ? amount / base : 0; };
  return {{"cache_n", usage.cached_tokens},
          {"prompt_n", usage.prompt_tokens - usage.cached_tokens},
          {"prompt_ms", usage.prefill_seconds * 1e3},
          {"predicted_n", usage.completion_tokens},
          {"predicted_ms", usage.generation_seconds * 1e3},
          {"predicted_per_second", ratio(usage.completion_tokens, usage.generation_seconds)},
          {"blocks", usage.blocks},
          {"steps", usage.steps},
          {"ms_per_step", ratio(usage.step_seconds * 1e3, usage.steps)}};
}

}  // namespace

int count_characters(std::string_view bytes) {
  const auto is_continuation = [](unsigned char byte) { return (byte & 0xC0U) == 0x80U; };
  return static_cast<int>(std::ssize(bytes) - std::ranges::count_if(bytes, is_continuation));
}

CompletionWriter::CompletionWriter(const Names& names, const Defaults& defaults, int choices, bool usage_frame,
                                   bool logprobs)
    : names_(names),
      model_(defaults.model),
      fingerprint_(defaults.fingerprint),
      choices_(choices),
      usage_frame_(usage_frame),
      logprobs_(logprobs),
      tag_(random_tag()),
      created_(std::time(nullptr)) {}

std::string CompletionWriter::frames(int choice, const Event& event) {
  json part = partial_choice(choice, event);
  if (part.is_null()) return {};
  const auto* finished = std::get_if<Finished>(&event);
  part["index"] = choice;
  part["finish_reason"] = finished != nullptr ? json(name_of(finished->reason)) : json();
  json chunk = envelope(names_.chunk);
  if (finished != nullptr) chunk["timings"] = timings_json(finished->usage);

  std::string text = "data: " + open_member(chunk, "choices") + "[";
  if (const auto* more = std::get_if<Text>(&event)) {
    int& offset = streamed_characters_[choice];
    write_choice(part, more->odds, offset, text);
    for (const TokenOdds& odds : more->odds) offset += count_characters(odds.chosen.bytes);
  } else {
    write_choice(part, std::nullopt, 0, text);
  }
  return text + "]}\n\n";
}

std::string CompletionWriter::error_frame(const Failure& failure) {
  return "data: " + failure.body(Dialect::openai) + "\n\n";
}

std::string CompletionWriter::last_frames(std::span<const Reply> replies) const {
  json chunk = envelope(names_.chunk);
  chunk["choices"] = json::array();
  chunk["usage"] = usage_json(total_usage(replies, choices_));
  return (usage_frame_ ? frame(chunk) : "") + "data: [DONE]\n\n";
}

std::string CompletionWriter::body(std::span<const Reply> replies) const {
  json whole = envelope(names_.whole);
  const Usage usage = total_usage(replies, choices_);
  whole["usage"] = usage_json(usage);
  whole["timings"] = timings_json(usage);

  std::string text = open_member(whole, "choices") + "[";
  for (int index = 0; index < std::ssize(replies); ++index) {
    json choice = whole_choice(index, replies[index]);
    choice["index"] = index;
    choice["finish_reason"] = name_of(replies[index].finished.reason);
    if (index > 0) text += ',';
    write_choice(choice, replies[index].odds, 0, text);
  }
  text += "]}";
  return text;
}

json CompletionWriter::envelope(const char* object) const {
  return {{"id", names_.id_prefix + tag_},
          {"object", object},
          {"created", created_},
          {"model", model_},
          {"system_fingerprint", fingerprint_}};
}

void CompletionWriter::write_choice(const json& members, std::optional<std::span<const TokenOdds>> tokens, int offset,
                                    std::string& text) const {
  text += open_member(members, "logprobs");
  if (logprobs_ && tokens) {
    write_logprobs(*tokens, offset, text);
  } else {
    text += "null";
  }
  text += '}';
}

}  // namespace fresco::protocol
