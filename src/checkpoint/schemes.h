// How quantisers store a matrix in safetensors: MLX, compressed-tensors and ModelOpt. A module's encoding is
// worked out from its tensors, and the configuration is only checked. The configuration cannot be trusted to give the
// encodings, because in published checkpoints its lists of exceptions name modules that do not exist.
#pragma once

#include "base/json.h"
#include "checkpoint/raw_tensors.h"

namespace fresco {

inline constexpr const char* kPlainLayout = "safetensors";

/// Returns the name of the quantisation scheme in `config.json`, or throws an `Error` that lists the supported ones.
std::string name_scheme(const Field& config);
/// The same for `hf_quant_config.json`, which ModelOpt may write instead.
std::string name_modelopt_scheme(const Field& settings);

/// Reads the matrix that Google's checkpoint calls `name`, in whichever scheme it is stored.
Matrix read_matrix(const RawTensors& tensors, const std::string& name, const Shape& shape);

/// Google's checkpoint fuses a layer's experts into one tensor, while some layouts have modules for each expert. This
/// returns those modules' names in the order of the fused rows, or nothing if `name` is not a tensor of experts.
std::vector<std::string> expert_modules(const std::string& name, const Shape& shape);

/// `name` without `.weight`.
std::string module_of(const std::string& name);

}  // namespace fresco
