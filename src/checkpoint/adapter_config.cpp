#include "checkpoint/adapter_config.h"

#include <fmt/format.h>

#include <algorithm>
#include <array>
#include <cmath>
#include <nlohmann/json.hpp>

#include "checkpoint/adapter.h"

namespace fresco {
namespace {

constexpr float kMaxAlpha = 1e6F;
constexpr std::size_t kMaxPatternBytes = 1024;

constexpr auto kReadFields = std::to_array<std::string_view>(
    {"alpha_pattern", "bias", "init_lora_weights", "lora_alpha", "peft_type", "r", "rank_pattern", "use_rslora"});

/// These say where the adapter came from, how it was trained, or which tensors its file has.
constexpr auto kFieldsWithoutEffect =
    std::to_array<std::string_view>({"astra_config",    "auto_mapping",        "base_model_name_or_path",
                                     "corda_config",    "ensure_weight_tying", "eva_config",
                                     "exclude_modules", "fan_in_fan_out",      "inference_mode",
                                     "layers_pattern",  "layers_to_transform", "loftq_config",
                                     "lora_dropout",    "lora_ga_config",      "megatron_config",
                                     "megatron_core",   "peft_version",        "qalora_group_size",
                                     "revision",        "runtime_config",      "target_modules",
                                     "task_type"});

/// The initialisations that leave the base weights as they are.
constexpr auto kPlainInitialisations =
    std::to_array<std::string_view>({"gaussian", "eva", "orthogonal", "mica", "nora"});

bool is_among(std::string_view name, std::span<const std::string_view> names) {
  return std::ranges::find(names, name) != names.end();
}

/// PEFT writes every field that it has, and leaves those of the variants that are not used null, false or empty.
bool is_set(const Field& field) { return !field.json().empty() && field.json() != false; }

std::string_view meaning_of(std::string_view field) {
  if (field == "use_dora") return "DoRA";
  if (field == "modules_to_save" || field == "trainable_token_indices") return "fully trained modules";
  if (field == "target_parameters") return "deltas on the routed experts";
  return "it";
}

Field checked(const Field& root) {
  if (root["peft_type"].text() != "LORA") root["peft_type"].refuse("LORA");
  root["bias"].expect("none");
  if (const Field start = root["init_lora_weights"];
      start.is_text() && !is_among(start.text(), kPlainInitialisations)) {
    start.reject(fmt::format("is {:.40}, which changes the base weights; have PEFT convert the adapter to plain LoRA",
                             start.text()));
  }
  for (const auto& [name, field] : root.members()) {
    if (is_among(name, kReadFields) || is_among(name, kFieldsWithoutEffect) || name.starts_with("unsloth_")) continue;
    if (!is_set(field)) continue;
    field.reject(fmt::format("is set, and fresco does not support {}; use a plain LoRA adapter", meaning_of(name)));
  }
  return root;
}

bool is_plain_name(std::string_view pattern) {
  return std::ranges::all_of(pattern, [](unsigned char c) { return std::isalnum(c) != 0 || c == '_' || c == '.'; });
}

// No pattern may take long. libstdc++ can match without backtracking, and libc++ gives up by itself.
#ifdef __GLIBCXX__
constexpr auto kPatternSyntax = std::regex::ECMAScript | std::regex_constants::__polynomial;
#else
constexpr auto kPatternSyntax = std::regex::ECMAScript;
#endif

std::regex regex_of(const std::string& pattern, const Field& place) try {
  if (pattern.size() > kMaxPatternBytes) place.reject(fmt::format("has a name of over {} bytes", kMaxPatternBytes));
  return std::regex(fmt::format(R"((.*\.)?({}))", pattern), kPatternSyntax);
} catch (const std::regex_error&) {
  place.reject("has a name that is no regular expression which fresco reads; give the module's name instead");
}

}  // namespace

AdapterConfig::ByModule::ByModule(Field usual, const Field& patterns) : usual_(std::move(usual)) {
  if (!patterns.present()) return;
  for (const auto& [pattern, value] : patterns.members_as_written()) {
    exceptions_.push_back({pattern, std::nullopt, value});
    if (!is_plain_name(pattern)) exceptions_.back().regex = regex_of(pattern, value);
  }
}

const Field& AdapterConfig::ByModule::of(const std::string& module) const {
  const auto matches = [&](const Exception& exception) {
    if (exception.regex) return std::regex_match(module, *exception.regex);
    return module == exception.pattern || module.ends_with("." + exception.pattern);
  };
  const auto found = std::ranges::find_if(exceptions_, matches);
  return found != exceptions_.end() ? found->value : usual_;
}

AdapterConfig::AdapterConfig(const Field& root)
    : ranks_(checked(root)["r"], root["rank_pattern"]),
      alphas_(root["lora_alpha"], root["alpha_pattern"]),
      is_rank_stabilised_(root["use_rslora"].boolean(false)) {}

int AdapterConfig::rank_of(const std::string& module) const { return ranks_.of(module).integer(1, kMaxLoraRank); }

float AdapterConfig::scale_of(const std::string& module) const {
  const auto rank = static_cast<float>(rank_of(module));
  return alphas_.of(module).number(-kMaxAlpha, kMaxAlpha) / (is_rank_stabilised_ ? std::sqrt(rank) : rank);
}

}  // namespace fresco
