// What the files of a repository are, as their names tell.
#pragma once

#include <optional>
#include <string>
#include <string_view>
#include <vector>

#include "hub/name.h"

namespace fresco::hub {

using FileNames = std::vector<std::string>;

/// The settings, the tokenizer and the index that go with safetensors weights.
bool is_side_file(std::string_view file);
bool is_shard(std::string_view file);
bool is_gguf(std::string_view file);
inline bool holds_weights(std::string_view file) { return is_shard(file) || is_gguf(file); }

/// One part of a GGUF model that was split, such as `x-Q8_0-00001-of-00002.gguf`.
bool is_gguf_part(const std::string& file);

/// The GGUF files that are whole models, and so no drafters, projectors, importance matrices, adapters or parts.
FileNames gguf_models(const ModelName& model, const FileNames& files);

/// Those of `ggufs` that `quant` may mean: their names end in it, in any case. One that is called exactly that leaves
/// the others out, so `Q4_K_M` does not also mean `UD-Q4_K_M`. No `quant` means the only file, or else Q4_K_M.
FileNames match_quant(const FileNames& ggufs, const std::string& quant);

/// The file that `quant` means, if it is exactly one.
std::optional<std::string> choose_gguf(const FileNames& ggufs, const std::string& quant);

/// The shortest quant that chooses `file` among `ggufs`.
std::string shortest_quant(const FileNames& ggufs, const std::string& file);

/// The same, but never shorter than people write it: `UD-Q4_K_XL`, where `Q4_K_XL` would do.
std::string usual_quant(const FileNames& ggufs, const std::string& file);

/// Of `x-UD-Q4_K_XL.gguf`, in capitals: `X` and `UD-Q4_K_XL`.
struct GgufName {
  std::string base;
  std::string quant;

  static GgufName of(std::string_view file);
};

}  // namespace fresco::hub
