#include "protocol/ollama_models.h"

#include <fmt/chrono.h>
#include <fmt/ranges.h>

#include <array>
#include <nlohmann/json.hpp>

#include "base/digest.h"
#include "protocol/common_fields.h"

namespace fresco::protocol {
namespace {

using nlohmann::json;

/// The release of Ollama whose API this follows. Apps refuse a server whose version is too old for tools or images.
constexpr const char* kOllamaVersion = "0.33.0";
/// The model is never unloaded, and clients need a time all the same.
constexpr const char* kNever = "2200-01-01T00:00:00Z";

constexpr auto kAbsentRoutes = std::to_array<std::pair<std::string_view, std::string_view>>({
    {"/api/pull", "use `fresco download`, and start the server with that model"},
    {"/api/push", "upload the model's folder to Hugging Face"},
    {"/api/create", "use `fresco quantize`, or send a system message with each request"},
    {"/api/blobs", "start the server with the model's path"},
    {"/api/copy", "send the other name, as any name reaches the model"},
    {"/api/delete", "use `fresco rm`"},
    {"/api/embed", "get embeddings from a server with an embedding model"},  // also /api/embeddings
});

const char* family_of(const ModelInfo& model) { return model.mode == Mode::diffusion ? "diffusion_gemma" : "gemma4"; }

json details_of(const ModelInfo& model) {
  return {{"parent_model", ""},
          {"format", model.layout == "GGUF" ? "gguf" : "safetensors"},
          {"family", family_of(model)},
          {"families", json::array({family_of(model)})},
          {"parameter_size", ""},
          {"quantization_level", model.quantization.empty() ? model.layout : model.quantization}};
}

json capabilities_of(const ModelInfo& model) {
  json capabilities = json::array({"completion", "tools", "thinking"});
  if (model.has_vision) capabilities.push_back("vision");
  return capabilities;
}

json entry_of(const ModelInfo& model, const Defaults& defaults, const std::string& name) {
  const Digest digest = sha256({std::as_bytes(std::span(defaults.fingerprint)), std::as_bytes(std::span(name))});
  return {{"name", ollama_name(name)},
          {"model", ollama_name(name)},
          {"size", model.weight_bytes},
          {"digest", fmt::format("{:02x}", fmt::join(digest, ""))},
          {"details", details_of(model)}};
}

/// The list of /api/tags or /api/ps: the base model, and then each adapter. Each entry also gets the route's `members`.
std::string list_of(const ModelInfo& model, const Defaults& defaults, const json& members) {
  json entries = json::array({entry_of(model, defaults, defaults.model)});
  for (const std::string& name : defaults.adapters) {
    entries.emplace_back(entry_of(model, defaults, name))["details"]["parent_model"] = ollama_name(defaults.model);
  }
  for (json& entry : entries) entry.update(members);
  return to_json_text({{"models", entries}});
}

}  // namespace

std::string ollama_version() { return to_json_text({{"version", kOllamaVersion}, {"fresco_version", version()}}); }

std::string ollama_tags(const Engine& engine, const Defaults& defaults, std::int64_t created) {
  const ModelInfo model = engine.model_info();
  return list_of(model, defaults, {{"modified_at", ollama_time(created)}, {"capabilities", capabilities_of(model)}});
}

std::string ollama_running(const Engine& engine, const Defaults& defaults, std::int64_t /*created*/) {
  const ModelInfo model = engine.model_info();
  return list_of(
      model, defaults,
      {{"expires_at", kNever}, {"size_vram", model.card_weight_bytes}, {"context_length", engine.context_tokens()}});
}

std::string ollama_show(const Engine& engine, const Defaults& defaults, std::string body) {
  parse_body(std::move(body));
  const ModelInfo model = engine.model_info();
  const std::string family = family_of(model);
  const json facts{{"general.architecture", family},
                   {"general.basename", defaults.model},
                   {family + ".context_length", engine.context_tokens()}};
  return to_json_text({{"details", details_of(model)},
                       {"capabilities", capabilities_of(model)},
                       {"parameters", fmt::format("num_ctx {}", engine.context_tokens())},
                       {"model_info", facts}});
}

void refuse_ollama_route(std::string_view path) {
  for (const auto& [route, remedy] : kAbsentRoutes) {
    if (!path.starts_with(route)) continue;
    throw Failure(400, "unsupported_route",
                  fmt::format("{:.100} is not supported, as fresco only generates, with the model that it was started "
                              "with; {}",
                              path, remedy));
  }
}

std::string ollama_name(std::string_view model) {
  return fmt::format("{}{}", model, model.find(':') == std::string_view::npos ? ":latest" : "");
}

std::string ollama_time(std::int64_t seconds) {
  return fmt::format("{:%FT%TZ}", fmt::gmtime(static_cast<std::time_t>(seconds)));
}

}  // namespace fresco::protocol
