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
  TextWriter(const Defaults& defaults, bool usage_frame, bool logprobs)
      : CompletionWriter({"cmpl-", "text_completion", "text_completion"}, defaults, usage_frame, logprobs) {}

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

void read_prompt(const Field& field, Request& request) {
  const bool is_batch = field.is_list() && !field.json().empty() && !field.json().front().is_number();
  if (is_batch && field.json().size() > 1) field.refuse("one prompt in a request");
  const Field prompt = is_batch ? field.items().front() : field;
  if (prompt.is_text()) {
    request.prompt = prompt.text();
  } else if (prompt.is_list() && !prompt.json().empty()) {
    request.prompt = read_token_ids(prompt);
  } else {
    prompt.refuse("a string, or a list of token ids");
  }
}

}  // namespace

Call parse_completion(std::string body, const Defaults& defaults) {
  const Field fields = parse_body(std::move(body));
  refuse_if_set(fields, {"echo", "suffix", "x_diffusion_drafts"}, "leave it out");
  Call call = read_common_fields(fields, defaults);
  if (fields["best_of"].present() && fields["best_of"].json() != call.choices)
    fields["best_of"].refuse("only the value of n");
  read_prompt(fields["prompt"], call.request);
  call.request.inline_thought = true;  // a text completion has no field for the thought

  const Field logprobs = fields["logprobs"];
  if (logprobs.present() && logprobs.json() != false)
    call.request.sampling.logprobs = logprobs.integer(0, kMaxAlternatives);
  call.writer = std::make_unique<TextWriter>(replying_as(call.request, defaults), wants_usage_frame(fields),
                                             call.request.sampling.logprobs.has_value());
  return call;
}

}  // namespace fresco::protocol
