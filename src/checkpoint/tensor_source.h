#pragma once

#include <cstdint>
#include <string>
#include <string_view>
#include <vector>

#include "quant/matrix.h"

namespace fresco {

using Shape = std::vector<std::int64_t>;

/// The last dimension gives a matrix's columns, and all others its rows.
inline int rows_of(const Shape& shape) {
  std::int64_t rows = 1;
  for (std::size_t axis = 0; axis + 1 < shape.size(); ++axis) rows *= shape[axis];
  return static_cast<int>(rows);
}

/// A model's tensors under the names of Google's checkpoint, in any file format. Asking for one that is missing or has
/// another shape throws an `Error`.
class TensorSource {
 public:
  virtual ~TensorSource() = default;

  /// This reads no weights yet. They are read when the rows of the matrix are.
  [[nodiscard]] virtual Matrix matrix(const std::string& name, const Shape& shape) const = 0;

  [[nodiscard]] virtual std::vector<float> vector(const std::string& name, int size) const = 0;
};

/// Whether the tensor holds all of a layer's routed experts.
inline bool is_experts(std::string_view name) { return name.find(".experts.") != std::string_view::npos; }

/// The embedding, the routers and the vision tower always run in bf16.
inline bool stays_bf16(std::string_view name) {
  return name.ends_with("embed_tokens.weight") || name.ends_with("router.proj.weight") ||
         name.starts_with("model.encoder.");
}

}  // namespace fresco
