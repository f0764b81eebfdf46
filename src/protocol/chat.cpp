// POST /v1/chat/completions
#include <fmt/format.h>

#include <cmath>
#include <nlohmann/json.hpp>
#include <set>
#include <utility>

#include "base/overloaded.h"
#include "protocol/common_fields.h"
#include "protocol/completion_writer.h"
#include "protocol/conversation.h"
#include "protocol/wire.h"

namespace fresco::protocol {
namespace {

using nlohmann::json;

/// Makes a stream delta for each draft that differs from the one before.
class DraftWriter {
 public:
  void commit(std::string_view content) { content_ += content; }

  /// Returns null if nothing has changed.
  json delta(const Draft& draft) {
    std::string text = content_;
    json spans = json::array();
    for (const DraftSpan& span : draft.spans) {
      if (!span.thought) text += span.text;
      spans.push_back({{"text", span.text},
                       {"confidence", std::round(span.confidence * 100.0) / 100},
                       {"settled", span.settled},
                       {"thought", span.thought}});
    }
    const bool is_unchanged = std::exchange(last_spans_, spans) == spans;
    if (is_unchanged && (spans.empty() || draft.step > 0)) return nullptr;
    return {{"x-diffusion-draft",
             {{"text", std::move(text)},
              {"committed", content_.size()},
              {"block", draft.block},
              {"step", draft.step},
              {"spans", std::move(spans)}}}};
  }

 private:
  std::string content_;
  json last_spans_ = json::array();
};

class ChatWriter final : public CompletionWriter {
 public:
  ChatWriter(const Defaults& defaults, WireTools tools, int choices, bool usage_frame, bool logprobs, bool drafts)
      : CompletionWriter({"chatcmpl-", "chat.completion", "chat.completion.chunk"}, defaults, choices, usage_frame,
                         logprobs),
        tools_(std::move(tools)),
        reasoning_alias_(defaults.reasoning_alias) {
    if (drafts) drafts_.emplace();
  }

 protected:
  json partial_choice(int choice, const Event& event) override {
    // Benchmarks take a stream's first chunk for its first token. So the role waits for the first block, unless drafts
    // come before that. A reply without a block gives its role in its last chunk.
    const auto role_once = [&](const json& otherwise) {
      return opened_choices_.insert(choice).second ? json{{"role", "assistant"}, {"content", ""}} : otherwise;
    };
    const Overloaded delta_of{[&](const Started& /*started*/) { return drafts_ ? role_once(json()) : json(); },
                              [&](const Block& /*block*/) { return role_once(json()); },
                              [&](const Reasoning& more) { return reasoning_json(more.text); },
                              [&](const Text& more) {
                                if (drafts_) drafts_->commit(more.text);
                                return json{{"content", more.text}};
                              },
                              [&](const Draft& draft) { return drafts_ ? drafts_->delta(draft) : json(); },
                              [&](const ToolCall& call) {
                                const int index = streamed_calls_[choice]++;
                                json piece = call_json(choice, index, call);
                                piece["index"] = index;
                                return json{{"tool_calls", json::array({piece})}};
                              },
                              [&](const Finished& /*finished*/) { return role_once(json::object()); },
                              [](const auto& /*progress*/) { return json(); }};
    json delta = std::visit(delta_of, event);
    return delta.is_null() ? json() : json{{"delta", std::move(delta)}};
  }

  [[nodiscard]] json whole_choice(int choice, const Reply& reply) const override {
    json message = reasoning_json(reply.reasoning);
    message["role"] = "assistant";
    message["content"] = reply.text.empty() && !reply.calls.empty() ? json() : json(reply.text);
    message["refusal"] = nullptr;
    for (int i = 0; i < std::ssize(reply.calls); ++i)
      message["tool_calls"].push_back(call_json(choice, i, reply.calls[i]));
    return {{"message", std::move(message)}};
  }

  void write_logprobs(std::span<const TokenOdds> tokens, int /*offset*/, std::string& text) const override {
    text += R"({"refusal":null,"content":)";
    write_list(tokens, odds_json, text);
    text += '}';
  }

 private:
  [[nodiscard]] json reasoning_json(const std::string& text) const {
    json members = json::object();
    if (!text.empty()) members["reasoning_content"] = text;
    if (!text.empty() && reasoning_alias_) members["reasoning"] = text;
    return members;
  }

  [[nodiscard]] json call_json(int choice, int index, const ToolCall& call) const {
    const std::string id = fmt::format("call_{}_{}_{}", tag(), choice, index);
    if (wire_tool_of(call, tools_).kind == WireTool::Kind::custom) {
      return {{"id", id}, {"type", "custom"}, {"custom", {{"name", call.name}, {"input", custom_input(call)}}}};
    }
    return {{"id", id}, {"type", "function"}, {"function", {{"name", call.name}, {"arguments", call.arguments}}}};
  }

  WireTools tools_;
  bool reasoning_alias_;
  std::optional<DraftWriter> drafts_;
  std::set<int> opened_choices_;
  std::map<int, int> streamed_calls_;  // by choice
};

}  // namespace

Call parse_chat(std::string body, const Defaults& defaults) {
  const Field fields = parse_body(std::move(body));
  refuse_if_set(fields, {"audio"}, "the model writes only text");
  if (fields["web_search_options"].present())
    fields["web_search_options"].reject("is not supported; offer a search tool");
  for (const Field& modality : fields["modalities"].items_or_none()) modality.expect("text");
  Call call = read_common_fields(fields, defaults);
  WireTools tools = read_conversation(fields, defaults, call.request);

  call.request.sampling.logprobs = read_logprobs(fields);
  const bool logprobs = call.request.sampling.logprobs.has_value();
  const Field drafts = fields["x_diffusion_drafts"];
  call.request.drafts = drafts.boolean(false);
  if (call.request.drafts && (!call.stream || call.choices > 1))
    drafts.reject("needs a stream of one choice; set stream to true, and leave n out");
  call.writer = std::make_unique<ChatWriter>(replying_as(call.request, defaults), std::move(tools), call.choices,
                                             wants_usage_frame(fields), logprobs, call.request.drafts);
  return call;
}

}  // namespace fresco::protocol
