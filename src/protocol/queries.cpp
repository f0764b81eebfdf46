#include "protocol/queries.h"

#include <fmt/ranges.h>

#include <nlohmann/json.hpp>

#include "base/memory_lease.h"
#include "base/text.h"
#include "protocol/canvas_fields.h"
#include "protocol/common_fields.h"
#include "protocol/conversation.h"

namespace fresco::protocol {
namespace {

using nlohmann::json;

constexpr std::size_t kMaxTokenizeBytes = 4U << 20U;
/// A growing string doubles its capacity, and briefly holds both the old and the new buffer.
constexpr std::size_t kTextCopies = 3;

json piece_json(const std::string& bytes) {
  return is_utf8(bytes) ? json(bytes) : json(std::vector<unsigned char>(bytes.begin(), bytes.end()));
}

/// The JSON is written straight to text, since a tree of millions of tokens would take ten times the memory.
std::string tokens_with_pieces(const Engine& engine, const Tokens& ids, MemoryLease& memory) {
  std::string text;
  for (const Token id : ids) {
    const std::string piece = to_json_text(piece_json(engine.token_bytes(id)));
    fmt::format_to(std::back_inserter(text), R"({}{{"id":{},"piece":{}}})", text.empty() ? "" : ",", id, piece);
    memory.grow_to(text.capacity() * kTextCopies);
  }
  return text;
}

/// Returns a bound on the memory for a response that has these tokens both as text and as ids.
std::size_t detokenized_bytes(const Engine& engine, const Tokens& ids) {
  constexpr std::size_t kLongestEscape = 6;  // as in \u001b
  std::size_t bytes = ids.size() * sizeof(json);
  for (const Token id : ids) bytes += engine.token_bytes(id).size() * kLongestEscape;
  return bytes * kTextCopies;
}

/// The base model comes first. An adapter names it as its `parent`, as in vLLM.
json models_json(const Engine& engine, const Defaults& defaults, std::int64_t created) {
  const json base{{"id", defaults.model},
                  {"object", "model"},
                  {"created", created},
                  {"owned_by", "fresco"},
                  {"max_model_len", engine.context_tokens()}};
  json models = json::array({base});
  for (const std::string& name : defaults.adapters) {
    models.emplace_back(base).update({{"id", name}, {"parent", defaults.model}});
  }
  return models;
}

}  // namespace

std::string list_models(const Engine& engine, const Defaults& defaults, std::int64_t created) {
  return to_json_text({{"object", "list"}, {"data", models_json(engine, defaults, created)}});
}

std::string describe_model(const Engine& engine, const Defaults& defaults, std::int64_t created, std::string_view id) {
  std::vector<std::string> ids;
  for (const json& model : models_json(engine, defaults, created)) {
    if (ids.emplace_back(model["id"]) == id) return to_json_text(model);
  }
  throw Failure(404, "model_not_found",
                fmt::format("there is no model {:.100}; this server has {}", id, fmt::join(ids, ", ")));
}

std::string tokenize(const Engine& engine, const Defaults& defaults, std::string body) {
  const Field fields = parse_body(std::move(body));
  const Field content = fields["prompt"].present() ? fields["prompt"] : fields["content"];  // vLLM's name too
  const std::string_view text = content.text_view();
  if (text.size() > kMaxTokenizeBytes) {
    content.reject(fmt::format("has over {} MiB; send it in pieces", kMaxTokenizeBytes >> 20U));
  }
  Tokens ids = defaults.tokenize(text, fields["parse_special"].boolean(true));
  if (fields["add_special"].boolean(false)) ids.insert(ids.begin(), defaults.tokenize("<bos>", true).front());

  constexpr std::size_t kIdBytes = sizeof("2097151");  // the largest id under `kMaxVocabulary`, and a comma
  MemoryLease memory(defaults.memory, ids.size() * kIdBytes * kTextCopies);
  const bool with_pieces = fields["with_pieces"].boolean(false);
  const std::string tokens =
      with_pieces ? tokens_with_pieces(engine, ids, memory) : fmt::to_string(fmt::join(ids, ","));
  return fmt::format(R"({{"count":{},"tokens":[{}]}})", ids.size(), tokens);
}

std::string detokenize(const Engine& engine, const Defaults& defaults, std::string body) {
  const Tokens ids = read_token_ids(parse_body(std::move(body))["tokens"]);
  const MemoryLease memory(defaults.memory, detokenized_bytes(engine, ids));
  return to_json_text({{"content", engine.detokenize(ids)}});
}

std::string count_message_tokens(const Engine& engine, const Defaults& defaults, std::string body) {
  return to_json_text({{"input_tokens", engine.prompt_tokens(parse_message_prompt(std::move(body), defaults)).size()}});
}

std::string apply_template(const Engine& engine, const Defaults& defaults, std::string body) {
  const Field fields = parse_body(std::move(body));
  Request request{.constraint = read_constraint(fields), .start = read_start(fields)};
  read_tenant(fields, defaults, request);
  read_conversation(fields, defaults, request);
  const Tokens tokens = engine.prompt_tokens(request);
  const MemoryLease memory(defaults.memory, detokenized_bytes(engine, tokens));
  return to_json_text({{"prompt", engine.detokenize(tokens)}, {"tokens", tokens}});
}

}  // namespace fresco::protocol
