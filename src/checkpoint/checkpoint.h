#pragma once

#include <filesystem>
#include <memory>
#include <optional>

#include "base/json.h"
#include "checkpoint/config.h"
#include "checkpoint/raw_tensors.h"
#include "checkpoint/tensor_source.h"

namespace fresco {

/// A model's files, memory-mapped, in any layout that fresco reads. No code outside this folder knows a file format.
class Checkpoint : public TensorSource {
 public:
  /// The text model's config. Its `vision` is unset.
  [[nodiscard]] virtual Config config() const = 0;
  /// Nothing if the checkpoint has no vision tower.
  [[nodiscard]] virtual std::optional<VisionConfig> vision_config() const = 0;
  [[nodiscard]] Config config_with(bool vision) const {
    Config whole = config();
    if (vision) whole.vision = vision_config();
    return whole;
  }
  /// The tokenizer, in the form of `tokenizer.json`.
  [[nodiscard]] virtual Field tokenizer() const = 0;

  /// See checkpoint/warnings.h.
  [[nodiscard]] virtual std::vector<std::string> warnings() const = 0;

  /// The layout's name, for people to read.
  [[nodiscard]] virtual std::string layout() const = 0;
  [[nodiscard]] virtual const RawTensors& stored() const = 0;
};

/// `model` is a folder of safetensors or a GGUF file. This checks the files' headers, and reads no weights.
std::unique_ptr<Checkpoint> open_checkpoint(const std::filesystem::path& model);

}  // namespace fresco
