// POST /v1/completions
#include <fmt/format.h>

#include <algorithm>
#include <nlohmann/json.hpp>

#include "base/text.h"
#include "protocol/common_fields.h"
#include "protocol/completion_writer.h"

namespace fresco::protocol {
namespace {

using nlohmann::json;

/// Offsets count characters.
int count_characters(std::string_view bytes) {
  return static_cast<int>(std::ranges::count_if(bytes, [](unsigned char byte) { return (byte & 0xC0U) != 0x80U; }));
}

/// Tokens are keys here, so a part of a character needs a spelling of its own; this one is OpenAI's.
std::string token_key(const Candidate& candidate) {
  if (is_utf8(candidate.bytes)) return candidate.bytes;
  std::string key = "bytes:";
  for (const unsigned char byte : candidate.bytes) key += fmt::format("\\x{:02x}", byte);
  return key;
}

class TextWriter final : public CompletionWriter {
 public:
  TextWriter(const Defaults& defaults, bool usage_frame, bool logprobs)
      : CompletionWriter({"cmpl-", "text_completion", "text_completion"}, defaults, usage_frame), logprobs_(logprobs) {}

 protected:
  json partial_choice(int /*choice*/, const Event& event) override {
    if (std::holds_alternative<Started>(event)) streamed_characters_ = 0;
    if (std::holds_alternative<Finished>(event)) return choice_json("", {}, streamed_characters_);
    const auto* more = std::get_if<Text>(&event);
    return more != nullptr ? choice_json(more->text, more->odds, streamed_characters_) : json();
  }

  [[nodiscard]] json whole_choice(int /*choice*/, const Reply& reply) const override {
    int characters = 0;
    return choice_json(reply.text, reply.odds, characters);
  }

 private:
  [[nodiscard]] json choice_json(const std::string& text, const std::vector<TokenOdds>& tokens, int& offset) const {
    json logprobs;
    if (logprobs_) {
      for (const char* key : {"tokens", "token_logprobs", "top_logprobs", "text_offset"}) logprobs[key] = json::array();
    }
    for (const TokenOdds& odds : tokens) {
      json top{{token_key(odds.chosen), odds.chosen.logprob}};
      for (const Candidate& candidate : odds.top) top.emplace(token_key(candidate), candidate.logprob);
      logprobs["tokens"].push_back(token_key(odds.chosen));
      logprobs["token_logprobs"].push_back(odds.chosen.logprob);
      logprobs["top_logprobs"].push_back(std::move(top));
      logprobs["text_offset"].push_back(offset);
      offset += count_characters(odds.chosen.bytes);
    }
    return {{"text", text}, {"logprobs", std::move(logprobs)}};
  }

  bool logprobs_;
  int streamed_characters_ = 0;  // of the current choice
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
  call.request.inline_thought = true;  // this shape has no other place for it

  const Field logprobs = fields["logprobs"];
  if (logprobs.present() && logprobs.json() != false)
    call.request.sampling.logprobs = logprobs.integer(0, kMaxAlternatives);
  call.writer =
      std::make_unique<TextWriter>(defaults, wants_usage_frame(fields), call.request.sampling.logprobs.has_value());
  return call;
}

}  // namespace fresco::protocol
