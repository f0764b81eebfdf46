#pragma once

#include <filesystem>
#include <functional>

#include "base/thread_pool.h"
#include "checkpoint/quantised.h"
#include "checkpoint/raw_tensors.h"

namespace fresco {

/// Saves a quantised checkpoint in a layout that other engines read: MLX's for affine encodings, and
/// compressed-tensors' for FP8 and NVFP4. It is itself a `TensorSource`, and records each tensor that it is asked for.
/// `write` then saves those tensors.
class CheckpointWriter final : public TensorSource {
 public:
  /// `source` must outlive it.
  CheckpointWriter(const TensorSource& source, Recipe recipe) : source_(source, recipe), recipe_(recipe) {}

  [[nodiscard]] Matrix matrix(const std::string& name, const Shape& shape) const override;
  [[nodiscard]] std::vector<float> vector(const std::string& name, int size) const override;

  /// Writes the weights, and the other files of `original`, into a folder that exists.
  void write(const std::filesystem::path& original, const std::filesystem::path& folder, ThreadPool& pool,
             const std::function<void(std::size_t done_bytes, std::size_t total_bytes)>& progress) const;

 private:
  /// One of the tensors that a module's rows are stored in.
  struct Part {
    RawTensor tensor;
    /// Appends what the tensor stores of one row. A tensor of a single value is given only the first row.
    std::function<void(const EncodedRow& row, std::string& out)> append;
  };

  struct Module {
    std::string name;
    Matrix rows;
    std::vector<Part> parts;
  };

  void add(const std::string& name, const Shape& shape, const Matrix& rows) const;
  [[nodiscard]] std::string header() const;
  [[nodiscard]] std::string config(const std::filesystem::path& original) const;

  QuantisedTensors source_;
  Recipe recipe_;
  mutable std::vector<Module> modules_;
};

}  // namespace fresco
