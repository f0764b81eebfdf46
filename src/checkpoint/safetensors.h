#pragma once

#include <filesystem>
#include <map>
#include <memory>
#include <string>

#include "checkpoint/tensor_source.h"

namespace fresco {

/// A tensor as a file stores it. Its bytes lie within the file and are as many as its shape needs.
struct RawTensor {
  std::filesystem::path file;
  std::string dtype;
  Shape shape;
  std::shared_ptr<const char> bytes;
};

using RawTensors = std::map<std::string, RawTensor>;

/// Maps one safetensors file and checks all of its header.
RawTensors read_safetensors(const std::filesystem::path& file);

/// Maps `model.safetensors`, or else the shards that `model.safetensors.index.json` names.
RawTensors read_safetensors_folder(const std::filesystem::path& folder);

}  // namespace fresco
