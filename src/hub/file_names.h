// Tells what a repository's files are from their names.
//
// A *quant* is the end of a GGUF file's name, such as `Q4_K_M`. A user writes it after a colon to select that file.
#pragma once

#include <optional>
#include <string>
#include <string_view>
#include <vector>

#include "hub/name.h"

namespace fresco::hub {

using FileNames = std::vector<std::string>;

/// In the place of a quant, this selects a repository's LoRA adapter.
inline constexpr std::string_view kAdapterQuant = "LORA";

/// An adapter's weights, and then its config.
FileNames adapter_files();
bool is_adapter_file(std::string_view file);
bool has_adapter(const FileNames& files);

/// Whether it is one of the configs, tokenizer files and indexes that go with safetensors weights.
bool is_side_file(std::string_view file);
bool is_shard(std::string_view file);
bool is_gguf(std::string_view file);
bool holds_weights(std::string_view file);
/// Whether a downloaded file belongs to the repository's safetensors model, and not to a GGUF model or an adapter.
inline bool is_of_snapshot(std::string_view file) { return !is_gguf(file) && !is_adapter_file(file); }

/// Whether it is one part of a split GGUF model, such as `x-Q8_0-00001-of-00002.gguf`.
bool is_gguf_part(const std::string& file);

/// The GGUF files that are complete models. That leaves out draft models, projectors, importance matrices, adapters and
/// the parts of split models.
FileNames gguf_models(const ModelName& model, const FileNames& files);

/// The files of `ggufs` whose names end in `quant`, ignoring case. A file with exactly that quant excludes the others,
/// so `Q4_K_M` does not also mean `UD-Q4_K_M`. An empty `quant` means the only file, or else Q4_K_M.
FileNames match_quant(const FileNames& ggufs, const std::string& quant);

/// The file that `quant` means, if it is exactly one.
std::optional<std::string> choose_gguf(const FileNames& ggufs, const std::string& quant);

/// The shortest quant that chooses `file` among `ggufs`.
std::string shortest_quant(const FileNames& ggufs, const std::string& file);

/// The same, but never shorter than people write it. It gives `UD-Q4_K_XL` even where `Q4_K_XL` would do.
std::string usual_quant(const FileNames& ggufs, const std::string& file);

/// The two parts of a file's name, in capitals. For `x-UD-Q4_K_XL.gguf` they are `X` and `UD-Q4_K_XL`.
struct GgufName {
  std::string base;
  std::string quant;

  static GgufName of(std::string_view file);
};

}  // namespace fresco::hub
