// POST /v1/completions
#include <fmt/format.h>

#include <nlohmann/json.hpp>
#include <utility>

#include "base/text.h"
#include "protocol/common_fields.h"
#include "protocol/completion_writer.h"
#include "protocol/wire.h"

namespace fresco::protocol {
namespace {

using nlohmann::json;

/// The most choices of a request with several prompts.
constexpr std::size_t kMaxReplies = 1024;

/// Tokens are JSON keys here, so a token that is not valid UTF-8 needs an escaped spelling. This one is OpenAI's.
std::string token_key(const Candidate& candidate) {
  if (is_utf8(candidate.bytes)) return candidate.bytes;
  std::string key = "bytes:";
  for (const unsigned char byte : candidate.bytes) key += fmt::format("\\x{:02x}", byte);
  return key;
}

json top_logprobs(const TokenOdds& odds) {
  json top{{token_key(odds.chosen), odds.chosen.logprob}};
  for (const Candidate& candidate : odds.top) top.emplace(token_key(candidate), candidate.logprob);
  return top;
}

class TextWriter final : public CompletionWriter {
 public:
  TextWriter(const Defaults& defaults, int choices, bool usage_frame, bool logprobs)
      : CompletionWriter({"cmpl-", "text_completion", "text_completion"}, defaults, choices, usage_frame, logprobs) {}

 protected:
  json partial_choice(int /*choice*/, const Event& event) override {
    if (std::holds_alternative<Finished>(event)) return {{"text", ""}};
    const auto* more = std::get_if<Text>(&event);
    return more != nullptr ? json{{"text", more->text}} : json();
  }

  [[nodiscard]] json whole_choice(int /*choice*/, const Reply& reply) const override { return {{"text", reply.text}}; }

  void write_logprobs(std::span<const TokenOdds> tokens, int offset, std::string& text) const override {
    const auto key = [](const TokenOdds& odds) { return json(token_key(odds.chosen)); };
    const auto logprob = [](const TokenOdds& odds) { return json(odds.chosen.logprob); };
    const auto next_offset = [&](const TokenOdds& odds) {
      return json(std::exchange(offset, offset + count_characters(odds.chosen.bytes)));
    };
    text += R"({"tokens":)";
    write_list(tokens, key, text);
    text += R"(,"token_logprobs":)";
    write_list(tokens, logprob, text);
    text += R"(,"top_logprobs":)";
    write_list(tokens, top_logprobs, text);
    text += R"(,"text_offset":)";
    write_list(tokens, next_offset, text);
    text += '}';
  }
};

decltype(Request::prompt) read_prompt(const Field& field) {
  if (field.is_text()) return field.text();
  if (!field.is_list() || field.json().empty()) field.refuse("a string, or a list of token ids");
  return read_token_ids(field);
}

void read_prompts(const Field& field, Call& call) {
  const bool is_list_of_prompts = field.is_list() && !field.json().empty() && !field.json().front().is_number();
  if (!is_list_of_prompts || field.json().size() == 1) {
    call.request.prompt = read_prompt(is_list_of_prompts ? field.items().front() : field);
    return;
  }
  if (field.json().size() * call.choices > kMaxReplies)
    field.reject(fmt::format("and n ask for more than {} choices; send fewer prompts at once", kMaxReplies));
  if (!std::holds_alternative<std::monostate>(call.request.start))
    field.reject("is a list, and a fill, a prediction or a seed canvas belongs to one prompt; send each alone");
  for (const Field& prompt : field.items()) call.prompts.push_back(read_prompt(prompt));
}

}  // namespace

Call parse_completion(std::string body, const Defaults& defaults) {
  const Field fields = parse_body(std::move(body));
  refuse_if_set(fields, {"echo", "suffix", "x_diffusion_drafts"}, "leave it out");
  Call call = read_common_fields(fields, defaults);
  if (fields["best_of"].present() && fields["best_of"].json() != call.choices)
    fields["best_of"].refuse("only the value of n");
  read_prompts(fields["prompt"], call);
  call.request.inline_thought = true;  // a text completion has no field for the thought

  const Field logprobs = fields["logprobs"];
  if (logprobs.present() && logprobs.json() != false)
    call.request.sampling.logprobs = logprobs.integer(0, kMaxAlternatives);
  call.writer = std::make_unique<TextWriter>(replying_as(call.request, defaults), call.choices,
                                             wants_usage_frame(fields), call.request.sampling.logprobs.has_value());
  return call;
}

}  // namespace fresco::protocol
