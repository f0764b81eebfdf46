#include "quant/matrix.h"

#include <hwy/base.h>

#include <algorithm>
#include <cstring>
#include <utility>

namespace fresco {
namespace {

static_assert(std::endian::native == std::endian::little, "checkpoints are little-endian");

template <class T>
T load(const char* bytes, std::size_t index) {
  T value;
  std::memcpy(&value, bytes + index * sizeof(T), sizeof(T));
  return value;
}

}  // namespace

float load_number(NumberType type, const char* bytes, std::size_t index) {
  if (type == NumberType::bf16) return to_float(load<Bf16>(bytes, index));
  if (type == NumberType::f32) return load<float>(bytes, index);
  return hwy::F32FromF16(hwy::BitCastScalar<hwy::float16_t>(load<std::uint16_t>(bytes, index)));
}

Matrix::Matrix(int rows, int columns, Reader reader) : rows_(rows), columns_(columns), reader_(std::move(reader)) {}

Matrix::Matrix(int rows, int columns, NumberType type, const std::shared_ptr<const char>& bytes)
    : Matrix(rows, columns, [type, bytes](std::size_t first, std::span<Bf16> out) {
        if (type == NumberType::bf16) {
          std::memcpy(out.data(), bytes.get() + first * sizeof(Bf16), out.size_bytes());
        } else {
          for (Bf16& value : out) value = to_bf16(load_number(type, bytes.get(), first++));
        }
      }) {
  if (type == NumberType::bf16 && reinterpret_cast<std::uintptr_t>(bytes.get()) % alignof(Bf16) == 0) {
    resident_ = std::reinterpret_pointer_cast<const Bf16>(bytes);
  }
}

void Matrix::read(ThreadPool& pool, std::size_t first, std::span<Bf16> out) const {
  constexpr std::size_t kPiece = 1U << 19U;
  pool.for_each(static_cast<int>(ceil_div(out.size(), kPiece)), [&](int piece) {
    const std::size_t offset = piece * kPiece;
    read(first + offset, out.subspan(offset, std::min(kPiece, out.size() - offset)));
  });
}

Matrix Matrix::stack(std::vector<Matrix> parts) {
  int rows = 0;
  for (const Matrix& part : parts) rows += part.rows();
  const int columns = parts.front().columns();
  return {rows, columns, [parts = std::move(parts)](std::size_t first, std::span<Bf16> out) {
            for (const Matrix& part : parts) {
              const std::size_t skipped = std::min(first, part.size());
              const std::size_t count = std::min(out.size(), part.size() - skipped);
              if (count > 0) part.read(skipped, out.first(count));
              out = out.subspan(count);
              first -= skipped;
            }
          }};
}

}  // namespace fresco
