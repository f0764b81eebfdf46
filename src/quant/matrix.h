#pragma once

#include <cstdint>
#include <functional>
#include <memory>
#include <span>
#include <vector>

#include "base/numbers.h"
#include "base/thread_pool.h"

namespace fresco {

/// How a file stores plain numbers.
enum class NumberType : std::uint8_t { bf16, f16, f32 };

/// Element `index` of little-endian `bytes`, which need no alignment.
float load_number(NumberType type, const char* bytes, std::size_t index);

/// A row-major weight matrix on its way to a backend. It is read piece by piece, as bf16, so that loading never holds a
/// second copy of it. Cheap to copy.
class Matrix {
 public:
  /// Fills `out` with the elements from `first` on. Called from several threads at once.
  using Reader = std::function<void(std::size_t first, std::span<Bf16> out)>;

  Matrix(int rows, int columns, Reader reader);
  Matrix(int rows, int columns, NumberType type, const std::shared_ptr<const char>& bytes);

  /// The rows of `parts`, which are equally wide, one after the other.
  static Matrix stack(std::vector<Matrix> parts);

  [[nodiscard]] int rows() const { return rows_; }
  [[nodiscard]] int columns() const { return columns_; }
  [[nodiscard]] std::size_t size() const { return area(rows_, columns_); }
  [[nodiscard]] std::size_t bytes() const { return size() * sizeof(Bf16); }

  void read(std::size_t first, std::span<Bf16> out) const { reader_(first, out); }
  /// The same, shared among the pool's threads.
  void read(ThreadPool& pool, std::size_t first, std::span<Bf16> out) const;

  /// The elements, if they already lie in host memory as bf16; else null.
  [[nodiscard]] const std::shared_ptr<const Bf16>& resident() const { return resident_; }

 private:
  int rows_;
  int columns_;
  Reader reader_;
  std::shared_ptr<const Bf16> resident_;
};

}  // namespace fresco
