#pragma once

#include "checkpoint/tensor_source.h"
#include "fresco/options.h"

namespace fresco {

/// Which matrices get which encoding. The embedding, the routers and the vision tower stay as they are.
struct Recipe {
  Encoding experts;  ///< For the routed experts.
  Encoding dense;    ///< For attention and the dense MLPs.

  /// Below 8 bits, `quantization` applies only to the experts. Dense matrices then get FP8 if `fp8`, and otherwise
  /// int8.
  static Recipe of(Quantization quantization, bool fp8);
};

/// Another source's matrices, quantised row by row as they are read. A matrix that already has as few bits is left
/// as it is.
class QuantisedTensors final : public TensorSource {
 public:
  /// `source` must outlive it.
  QuantisedTensors(const TensorSource& source, Recipe recipe) : source_(source), recipe_(recipe) {}

  [[nodiscard]] Matrix matrix(const std::string& name, const Shape& shape) const override;
  [[nodiscard]] std::vector<float> vector(const std::string& name, int size) const override {
    return source_.vector(name, size);
  }

 private:
  const TensorSource& source_;
  Recipe recipe_;
};

}  // namespace fresco
