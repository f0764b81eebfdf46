#pragma once

#include <filesystem>

#include "checkpoint/raw_tensors.h"

namespace fresco {

/// Maps one safetensors file and checks all of its header.
RawTensors read_safetensors(const std::filesystem::path& file);

/// Maps `model.safetensors`, or else the shards that `model.safetensors.index.json` names.
RawTensors read_safetensors_folder(const std::filesystem::path& folder);

/// The bytes that a tensor of this dtype and shape takes.
std::int64_t safetensors_bytes(const RawTensor& tensor);

}  // namespace fresco
