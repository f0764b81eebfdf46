#pragma once

#include <cstdint>
#include <string>
#include <vector>

#include "quant/matrix.h"

namespace fresco {

using Shape = std::vector<std::int64_t>;

/// A model's tensors under the names of Google's checkpoint, whatever holds them. Asking for one that is missing or has
/// another shape throws an `Error`.
class TensorSource {
 public:
  virtual ~TensorSource() = default;

  [[nodiscard]] virtual bool contains(const std::string& name) const = 0;

  /// The last dimension gives the columns, and all others the rows. No weight is read yet.
  [[nodiscard]] virtual Matrix matrix(const std::string& name, const Shape& shape) const = 0;

  [[nodiscard]] virtual std::vector<float> vector(const std::string& name, int size) const = 0;

 protected:
  static int rows_of(const Shape& shape) {
    std::int64_t rows = 1;
    for (std::size_t axis = 0; axis + 1 < shape.size(); ++axis) rows *= shape[axis];
    return static_cast<int>(rows);
  }
};

}  // namespace fresco
