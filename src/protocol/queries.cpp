#include "protocol/queries.h"

#include <fmt/format.h>

#include <nlohmann/json.hpp>

#include "base/text.h"
#include "protocol/canvas_fields.h"
#include "protocol/common_fields.h"
#include "protocol/conversation.h"

namespace fresco::protocol {
namespace {

using nlohmann::json;

constexpr std::size_t kMaxTokenizeBytes = 4U << 20U;

json piece_json(const std::string& bytes) {
  return is_utf8(bytes) ? json(bytes) : json(std::vector<unsigned char>(bytes.begin(), bytes.end()));
}

json model_json(const Engine& engine, const Defaults& defaults, std::int64_t created) {
  return {{"id", defaults.model},
          {"object", "model"},
          {"created", created},
          {"owned_by", "fresco"},
          {"max_model_len", engine.context_tokens()}};
}

}  // namespace

std::string list_models(const Engine& engine, const Defaults& defaults, std::int64_t created) {
  return to_json_text({{"object", "list"}, {"data", json::array({model_json(engine, defaults, created)})}});
}

std::string describe_model(const Engine& engine, const Defaults& defaults, std::int64_t created, std::string_view id) {
  if (id != defaults.model) {
    throw Failure(404, "model_not_found",
                  fmt::format("there is no model {:.100}; this server has {}", id, defaults.model));
  }
  return to_json_text(model_json(engine, defaults, created));
}

std::string tokenize(const Engine& engine, const Defaults& /*defaults*/, std::string body) {
  const Field fields = parse_body(std::move(body));
  const Field content = fields["prompt"].present() ? fields["prompt"] : fields["content"];  // vLLM's name too
  const std::string text = content.text();
  if (text.size() > kMaxTokenizeBytes)
    content.reject(fmt::format("has over {} MiB; send it in pieces", kMaxTokenizeBytes >> 20U));
  Tokens ids = engine.tokenize(text, fields["parse_special"].boolean(true));
  if (fields["add_special"].boolean(false)) ids.insert(ids.begin(), engine.tokenize("<bos>", true).front());
  json tokens = ids;
  if (fields["with_pieces"].boolean(false)) {
    for (json& token : tokens) token = {{"id", token}, {"piece", piece_json(engine.token_bytes(token.get<Token>()))}};
  }
  return to_json_text({{"tokens", std::move(tokens)}, {"count", ids.size()}});
}

std::string detokenize(const Engine& engine, const Defaults& /*defaults*/, std::string body) {
  return to_json_text({{"content", engine.detokenize(read_token_ids(parse_body(std::move(body))["tokens"]))}});
}

std::string count_message_tokens(const Engine& engine, const Defaults& defaults, std::string body) {
  return to_json_text({{"input_tokens", engine.prompt_tokens(parse_message_prompt(std::move(body), defaults)).size()}});
}

std::string apply_template(const Engine& engine, const Defaults& defaults, std::string body) {
  const Field fields = parse_body(std::move(body));
  Request request{.constraint = read_constraint(fields), .start = read_start(fields)};
  read_conversation(fields, defaults, request);
  const Tokens tokens = engine.prompt_tokens(request);
  return to_json_text({{"prompt", engine.detokenize(tokens)}, {"tokens", tokens}});
}

}  // namespace fresco::protocol
