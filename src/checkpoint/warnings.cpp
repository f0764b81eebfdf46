#include "checkpoint/warnings.h"

#include <fmt/ranges.h>

#include <algorithm>
#include <array>
#include <fstream>
#include <nlohmann/json.hpp>
#include <sstream>

#include "base/digest.h"
#include "base/text.h"
#include "fresco/error.h"

namespace fresco {
namespace {

namespace fs = std::filesystem;
using Warnings = std::vector<std::string>;

/// How the SHA-256 of each revision of Google's chat template begins.
constexpr auto kKnownTemplates = std::to_array<std::string_view>({"36e3a42e5cf1", "2f1b4d75d067", "9aeb7eac68ad"});
constexpr std::size_t kTemplateDigestBytes = 6;

constexpr auto kSettingsInUse = std::to_array<std::string_view>(
    {"confidence_threshold", "eos_token_id", "max_denoising_steps", "sampler_config", "sampler_config._cls_name",
     "sampler_config.entropy_bound", "stability_threshold", "t_max", "t_min", "top_k", "top_p",
     "diffusion.canvas_length", "general.sampling.top_k", "general.sampling.top_p"});

/// These say nothing about sampling.
constexpr auto kOtherSettings = std::to_array<std::string_view>(
    {"_from_model_config", "bos_token_id", "cache_implementation", "max_length", "max_new_tokens", "output_attentions",
     "output_hidden_states", "output_logits", "output_scores", "pad_token_id", "return_dict_in_generate",
     "transformers_version", "use_cache"});

bool is_followed(std::string_view name, const nlohmann::json& value) {
  if (name == "temperature" || name == "general.sampling.temp" || name == "repetition_penalty") return value == 1;
  if (name == "do_sample") return value == true;
  return std::ranges::count(kSettingsInUse, name) + std::ranges::count(kOtherSettings, name) > 0;
}

void check_setting(const std::string& name, const Field& value, Warnings& warnings) {
  if (!value.present() || is_followed(name, value.json())) return;
  warnings.push_back(fmt::format(
      "the checkpoint's sampler setting {:.80} is not used, so replies may differ from what its authors intend",
      to_json_text(name)));
}

void check_template(std::string_view text, std::string_view source, Warnings& warnings) {
  const std::string with_line_feeds = replace_all(text, "\r\n", "\n");  // Git for Windows changes them
  const Digest digest = sha256({std::as_bytes(std::span(with_line_feeds))});
  const std::string start = fmt::format("{:02x}", fmt::join(std::span(digest).first(kTemplateDigestBytes), ""));
  if (std::ranges::count(kKnownTemplates, start) > 0) return;
  warnings.push_back(
      fmt::format("the chat template in {} is none of Google's known ones, and fresco always writes Google's format; "
                  "if the model was tuned on another, send it raw prompts",
                  source));
}

/// transformers prefers the first of these files that has a template.
void check_folder_template(const fs::path& folder, Warnings& warnings) {
  if (const std::ifstream file(folder / "chat_template.jinja"); file) {
    std::ostringstream text;
    text << file.rdbuf();
    check_template(text.view(), "chat_template.jinja", warnings);
    return;
  }
  for (const char* name : {"chat_template.json", "tokenizer_config.json"}) {
    if (!fs::exists(folder / name)) continue;
    const Field field = Field::read(folder / name)["chat_template"];
    if (!field.present()) continue;
    check_template(field.is_text() ? field.text_view() : "", name, warnings);
    return;
  }
}

}  // namespace

Warnings folder_warnings(const fs::path& folder, const Field& generation) {
  Warnings warnings;
  for (const auto& [prefix, settings] :
       {std::pair{"", generation}, {"sampler_config.", generation["sampler_config"]}}) {
    if (!settings.present()) continue;
    for (const auto& [name, value] : settings.members()) check_setting(prefix + name, value, warnings);
  }
  try {
    check_folder_template(folder, warnings);
  } catch (const Error& error) {  // the model runs without these files
    warnings.push_back(fmt::format("the chat template was not checked: {}", error.what()));
  }
  return warnings;
}

Warnings gguf_warnings(const Field& metadata) {
  Warnings warnings;
  for (const auto& [name, value] : metadata.members()) {
    if (name.starts_with("general.sampling.") || name.starts_with("diffusion.")) check_setting(name, value, warnings);
  }
  if (const Field field = metadata["tokenizer.chat_template"]; field.is_text())
    check_template(field.text_view(), "the GGUF file", warnings);
  return warnings;
}

}  // namespace fresco
