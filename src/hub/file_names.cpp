#include "hub/file_names.h"

#include <algorithm>
#include <array>
#include <ranges>
#include <regex>

#include "base/text.h"
#include "checkpoint/adapter.h"

namespace fresco::hub {
namespace {

constexpr std::string_view kGgufSuffix = ".gguf";
constexpr std::string_view kDefaultQuant = "Q4_K_M";
/// The characters that can come before the quant in a file's name.
constexpr std::string_view kSeparators = "-.";

constexpr auto kSideFiles = std::to_array<std::string_view>(
    {"config.json", "generation_config.json", "hf_quant_config.json", "processor_config.json", "tokenizer.json",
     "tokenizer_config.json", "chat_template.jinja", "model.safetensors.index.json"});

/// Words that mark a GGUF file as a companion of a model, and not a model itself.
constexpr auto kCompanionWords = std::to_array<std::string_view>(
    {"mmproj", "imatrix", "draft", "drafter", "dflash", "dflash2", "dspark", "eagle3", "mtp", "lora", "adapter"});

std::vector<std::string> words_of(std::string_view name) {
  const std::string dashed = replace_all(replace_all(lower_case(name), "_", "-"), ".", "-");
  std::vector<std::string> words;
  for (const auto word : std::views::split(dashed, '-')) words.emplace_back(word.begin(), word.end());
  return words;
}

/// A model that was made with an importance matrix or a LoRA may have such a word in its name. But then its
/// repository's name has the word too.
bool is_companion(const ModelName& model, std::string_view file) {
  const std::vector<std::string> words = words_of(file);
  const std::vector<std::string> repository = words_of(model.name);
  return std::ranges::any_of(kCompanionWords, [&](std::string_view word) {
    if (words.front() == word && repository.front() != word) return true;
    return std::ranges::count(words, word) > 0 && std::ranges::count(repository, word) == 0;
  });
}

std::string upper_case_stem(std::string_view file) {
  file.remove_suffix(kGgufSuffix.size());
  return upper_case(file);
}

/// Whether the stem is `quant`, or ends in a separator and `quant`.
bool ends_in(std::string_view stem, std::string_view quant) {
  if (!stem.ends_with(quant)) return false;
  stem.remove_suffix(quant.size());
  return stem.empty() || kSeparators.find(stem.back()) != std::string_view::npos;
}

}  // namespace

FileNames adapter_files() { return {std::string(kAdapterWeightsFile), std::string(kAdapterConfigFile)}; }

bool is_adapter_file(std::string_view file) { return file == kAdapterWeightsFile || file == kAdapterConfigFile; }

bool has_adapter(const FileNames& files) { return std::ranges::count_if(files, is_adapter_file) == 2; }

bool is_side_file(std::string_view file) { return std::ranges::count(kSideFiles, file) > 0; }

bool is_shard(std::string_view file) { return file.starts_with("model") && file.ends_with(".safetensors"); }

bool is_gguf(std::string_view file) { return file.ends_with(kGgufSuffix); }

bool holds_weights(std::string_view file) { return is_shard(file) || is_gguf(file) || file == kAdapterWeightsFile; }

bool is_gguf_part(const std::string& file) {
  static const std::regex part(R"(-\d{5}-of-\d{5}\.gguf$)");
  return std::regex_search(file, part) && !file.ends_with("-of-00001.gguf");
}

FileNames gguf_models(const ModelName& model, const FileNames& files) {
  FileNames models;
  for (const std::string& file : files) {
    if (is_plain_name(file) && is_gguf(file) && !is_gguf_part(file) && !is_companion(model, file)) {
      models.push_back(file);
    }
  }
  return models;
}

FileNames match_quant(const FileNames& ggufs, const std::string& quant) {
  if (quant.empty()) return ggufs.size() == 1 ? ggufs : match_quant(ggufs, std::string(kDefaultQuant));
  FileNames exact;
  FileNames longer;
  for (const std::string& file : ggufs) {
    const std::string stem = upper_case_stem(file);
    if (stem == quant) return {file};
    if (GgufName::of(file).quant == quant) {
      exact.push_back(file);
    } else if (ends_in(stem, quant)) {
      longer.push_back(file);
    }
  }
  return exact.empty() ? longer : exact;
}

std::optional<std::string> choose_gguf(const FileNames& ggufs, const std::string& quant) {
  const FileNames matches = match_quant(ggufs, quant);
  return matches.size() == 1 ? std::optional(matches.front()) : std::nullopt;
}

std::string shortest_quant(const FileNames& ggufs, const std::string& file) {
  std::string stem = upper_case_stem(file);
  for (std::size_t length = 1; length < stem.size(); ++length) {
    std::string quant = stem.substr(stem.size() - length);
    if (is_plain_name(quant) && ends_in(stem, quant) && choose_gguf(ggufs, quant) == file) return quant;
  }
  return stem;
}

std::string usual_quant(const FileNames& ggufs, const std::string& file) {
  const std::string own = GgufName::of(file).quant;
  return !own.empty() && choose_gguf(ggufs, own) == file ? own : shortest_quant(ggufs, file);
}

GgufName GgufName::of(std::string_view file) {
  const std::string stem = upper_case_stem(file);
  std::string quant = stem.substr(stem.find_last_of(kSeparators) + 1);
  if (const std::string dynamic = "UD-" + quant; ends_in(stem, dynamic)) quant = dynamic;
  const std::size_t base_length = quant == stem ? 0 : stem.size() - quant.size() - 1;
  return {stem.substr(0, base_length), quant};
}

}  // namespace fresco::hub
