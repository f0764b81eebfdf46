// How quantisers store a matrix in safetensors: MLX, compressed-tensors and ModelOpt. The configuration is only
// checked. What a module holds is told by its tensors, as the published lists of exceptions name absent modules.
#pragma once

#include "base/json.h"
#include "checkpoint/raw_tensors.h"

namespace fresco {

inline constexpr const char* kPlainLayout = "safetensors";

/// Names the scheme of `config.json`, or refuses it with the list of those that work.
std::string name_scheme(const Field& config);
/// The same for `hf_quant_config.json`, which ModelOpt may write instead.
std::string name_modelopt_scheme(const Field& settings);

/// The matrix that Google's checkpoint has under `name`.
Matrix read_matrix(const RawTensors& tensors, const std::string& name, const Shape& shape);

/// Where a layout with one module for each expert keeps the rows of Google's fused tensor, in order. Nothing if `name`
/// is another tensor.
std::vector<std::string> expert_modules(const std::string& name, const Shape& shape);

/// `name` without `.weight`.
std::string module_of(const std::string& name);

}  // namespace fresco
