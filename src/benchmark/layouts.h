// The mixes of encodings in the published checkpoints, so that a benchmark can time each without its download.
#pragma once

#include <span>
#include <string_view>

#include "checkpoint/tensor_source.h"

namespace fresco {

/// How each kind of matrix is encoded once it is loaded. The embedding and the routers always run in bf16.
struct Layout {
  struct Mlp {
    Encoding gate_up;
    Encoding down;
    Encoding down_in_odd_layers = down;
  };

  std::string_view name;
  Mlp experts;
  Mlp dense;
  Encoding attention;
  Mlp self_conditioning;

  [[nodiscard]] Encoding encoding_of(std::string_view tensor) const;
};

std::span<const Layout> published_layouts();

/// Another source's matrices in the encodings of a layout.
class TensorsInLayout final : public TensorSource {
 public:
  /// `source` must outlive it.
  TensorsInLayout(const TensorSource& source, const Layout& layout) : source_(source), layout_(layout) {}

  [[nodiscard]] Matrix matrix(const std::string& name, const Shape& shape) const override;
  [[nodiscard]] std::vector<float> vector(const std::string& name, int size) const override {
    return source_.vector(name, size);
  }

 private:
  const TensorSource& source_;
  Layout layout_;
};

}  // namespace fresco
