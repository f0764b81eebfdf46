#pragma once

#include <cstdint>
#include <functional>
#include <memory>
#include <span>
#include <vector>

#include "quant/row.h"

namespace fresco {

/// How a file stores plain numbers.
enum class NumberType : std::uint8_t { bf16, f16, f32, e4m3 };

/// The elements from `first` on of little-endian `bytes`, which need no alignment.
void load_numbers(NumberType type, const char* bytes, std::size_t first, std::span<float> out);
float load_number(NumberType type, const char* bytes, std::size_t index = 0);

/// A weight matrix on its way to a backend. It is read a row at a time, so that loading never holds a second copy of
/// it, whatever it is converted from. Cheap to copy.
class Matrix {
 public:
  /// Fills `out`, which is already sized. Called from several threads at once.
  using Reader = std::function<void(int row, EncodedRow& out)>;

  Matrix(int rows, int columns, Encoding encoding, Reader reader);
  /// Plain numbers, which are rounded to bf16.
  Matrix(int rows, int columns, NumberType type, const std::shared_ptr<const char>& bytes);

  /// The rows of `parts`, which are equally wide, one after the other. Unlike encodings are widened to hold them all.
  static Matrix stack(std::vector<Matrix> parts);

  /// The same values in another encoding, as nearly as it holds them. The rows are those of `tensors` equal tensors,
  /// each of which gets its own scale from NVFP4.
  [[nodiscard]] Matrix recoded(Encoding to, int tensors = 1) const;

  [[nodiscard]] Matrix some_rows(int first, int count) const;
  /// Both are multiples of 8, and of the encoding's group.
  [[nodiscard]] Matrix some_columns(int first, int count) const;

  [[nodiscard]] int rows() const { return rows_; }
  [[nodiscard]] int columns() const { return columns_; }
  [[nodiscard]] Encoding encoding() const { return encoding_; }
  /// What it takes in a backend.
  [[nodiscard]] std::size_t bytes() const { return area(rows_, encoding_.row_bytes(columns_)); }

  void read(int row, EncodedRow& out) const;

  /// The elements, if they already lie in host memory as bf16; else null.
  [[nodiscard]] const std::shared_ptr<const char>& resident() const { return resident_; }

 private:
  int rows_;
  int columns_;
  Encoding encoding_;
  Reader reader_;
  std::shared_ptr<const char> resident_;
};

}  // namespace fresco
