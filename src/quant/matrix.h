#pragma once

#include <cstdint>
#include <functional>
#include <memory>
#include <span>
#include <vector>

#include "quant/row.h"

namespace fresco {

/// How a file stores plain numbers.
enum class NumberType : std::uint8_t { bf16, f16, f32, e4m3, e8m0 };

/// Converts the elements from index `first` on to floats. `bytes` are little-endian, and need no alignment.
void load_numbers(NumberType type, const char* bytes, std::size_t first, std::span<float> out);
float load_number(NumberType type, const char* bytes, std::size_t index = 0);

/// A weight matrix on its way to a backend. It is read a row at a time, so that loading never holds a second copy of
/// it, even when it is converted. The object only says how to read the rows, and is cheap to copy.
class Matrix {
 public:
  /// Fills `out`, which already has the right size. Several threads call it at once.
  using Reader = std::function<void(int row, EncodedRow& out)>;

  Matrix(int rows, int columns, Encoding encoding, Reader reader);
  /// A matrix of unquantised numbers, which are rounded to bf16.
  Matrix(int rows, int columns, NumberType type, const std::shared_ptr<const char>& bytes);

  /// Concatenates the rows of `parts`, which must be equally wide. If their encodings differ, the result has a wider
  /// one that holds them all.
  static Matrix stack(std::vector<Matrix> parts);

  /// The same values, rounded to another encoding. If the matrix is a stack of `tensors` tensors of equal size, such as
  /// experts, NVFP4 gives each its own scale.
  [[nodiscard]] Matrix recoded(Encoding to, int tensors = 1) const;

  [[nodiscard]] Matrix some_rows(int first, int count) const;
  /// `first` and `count` must be multiples of 8, and of the encoding's group.
  [[nodiscard]] Matrix some_columns(int first, int count) const;

  [[nodiscard]] int rows() const { return rows_; }
  [[nodiscard]] int columns() const { return columns_; }
  [[nodiscard]] Encoding encoding() const { return encoding_; }
  /// Its size in a backend's memory.
  [[nodiscard]] std::size_t bytes() const { return area(rows_, encoding_.row_bytes(columns_)); }

  void read(int row, EncodedRow& out) const;

  /// The elements, if they are already in host memory as bf16. Otherwise it is null.
  [[nodiscard]] const std::shared_ptr<const char>& resident() const { return resident_; }

 private:
  int rows_;
  int columns_;
  Encoding encoding_;
  Reader reader_;
  std::shared_ptr<const char> resident_;
};

}  // namespace fresco
