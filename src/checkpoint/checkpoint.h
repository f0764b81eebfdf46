#pragma once

#include <filesystem>

#include "checkpoint/safetensors.h"
#include "checkpoint/tensor_source.h"

namespace fresco {

/// The tensors of a folder in Google's layout: bf16, f16 or f32 safetensors, memory-mapped.
class Checkpoint final : public TensorSource {
 public:
  explicit Checkpoint(const std::filesystem::path& folder);

  [[nodiscard]] bool contains(const std::string& name) const override { return tensors_.contains(name); }
  [[nodiscard]] Matrix matrix(const std::string& name, const Shape& shape) const override;
  [[nodiscard]] std::vector<float> vector(const std::string& name, int size) const override;

 private:
  [[nodiscard]] const RawTensor& find(const std::string& name, const Shape& shape) const;

  std::filesystem::path folder_;
  RawTensors tensors_;
};

}  // namespace fresco
