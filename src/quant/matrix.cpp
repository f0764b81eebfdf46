#include "quant/matrix.h"

#include <hwy/base.h>

#include <algorithm>
#include <cstring>
#include <mutex>
#include <numeric>
#include <optional>
#include <utility>

#include "quant/rounding.h"
#include "quant/small_floats.h"

namespace fresco {
namespace {

template <class T, class Widen>
void load_as(const char* bytes, std::size_t first, std::span<float> out, Widen widen) {
  for (std::size_t i = 0; i < out.size(); ++i) {
    T value;
    std::memcpy(&value, bytes + (first + i) * sizeof(T), sizeof(T));
    out[i] = widen(value);
  }
}

/// The calling thread's buffer for one row's values.
std::span<float> row_values(int columns) {
  thread_local std::vector<float> values;
  values.resize(columns);
  return values;
}

/// Overwrites `row`, which it uses as a buffer. The result is valid until the thread decodes another row.
std::span<const float> decode_row(const Matrix& matrix, int index, EncodedRow& row) {
  matrix.read(index, row);
  const std::span values = row_values(matrix.columns());
  row.decode(values);
  return values;
}

/// The smallest affine encoding that holds the same values, if there is one.
std::optional<Encoding> as_affine(Encoding encoding) {
  if (encoding.is_integer()) return affine(encoding.bits, encoding.group);
  if (encoding.kind == Encoding::Kind::table && !encoding.has_row_scale()) return affine(8, encoding.group);
  return {};
}

bool holds_exactly(Encoding to, Encoding from) {
  const std::optional<Encoding> least = as_affine(from);
  return least && to.kind == Encoding::Kind::affine && to.bits >= least->bits && least->group % to.group == 0;
}

Encoding holding_both(Encoding a, Encoding b) {
  if (a == b) return a;
  const std::optional<Encoding> first = as_affine(a);
  const std::optional<Encoding> second = as_affine(b);
  if (!first || !second) return kBf16;
  return affine(std::max(first->bits, second->bits), std::gcd(a.group, b.group));
}

/// A tensor's largest magnitude, found by the first thread that needs it.
struct Peak {
  std::once_flag found;
  float value = 0;
};

}  // namespace

void load_numbers(NumberType type, const char* bytes, std::size_t first, std::span<float> out) {
  switch (type) {
    case NumberType::bf16:
      return load_as<Bf16>(bytes, first, out, [](Bf16 value) { return to_float(value); });
    case NumberType::f16:
      return load_as<hwy::float16_t>(bytes, first, out, [](hwy::float16_t value) { return hwy::F32FromF16(value); });
    case NumberType::f32:
      return load_as<float>(bytes, first, out, std::identity{});
    case NumberType::e4m3:
      return load_as<std::uint8_t>(bytes, first, out, [](std::uint8_t code) { return from_e4m3(code); });
    case NumberType::e8m0:
      return load_as<std::uint8_t>(bytes, first, out, [](std::uint8_t code) { return from_e8m0(code); });
  }
}

float load_number(NumberType type, const char* bytes, std::size_t index) {
  float value = 0;
  load_numbers(type, bytes, index, {&value, 1});
  return value;
}

Matrix::Matrix(int rows, int columns, Encoding encoding, Reader reader)
    : rows_(rows), columns_(columns), encoding_(encoding), reader_(std::move(reader)) {}

Matrix::Matrix(int rows, int columns, NumberType type, const std::shared_ptr<const char>& bytes)
    : Matrix(rows, columns, kBf16, [type, bytes](int row, EncodedRow& out) {
        if (type == NumberType::bf16) {
          std::memcpy(out.codes.data(), bytes.get() + row * out.codes.size(), out.codes.size());
          return;
        }
        const std::span values = row_values(out.columns);
        load_numbers(type, bytes.get(), area(row, out.columns), values);
        out.encode(kBf16, values);
      }) {
  const bool aligned = reinterpret_cast<std::uintptr_t>(bytes.get()) % alignof(Bf16) == 0;
  if (type == NumberType::bf16 && aligned) resident_ = bytes;
}

void Matrix::read(int row, EncodedRow& out) const {
  out.reset(encoding_, columns_);
  reader_(row, out);
}

Matrix Matrix::stack(std::vector<Matrix> parts) {
  Encoding encoding = parts.front().encoding();
  for (const Matrix& part : parts) encoding = holding_both(encoding, part.encoding());
  std::vector<int> starts{0};
  for (Matrix& part : parts) {
    part = part.recoded(encoding);
    starts.push_back(starts.back() + part.rows());
  }
  const auto shared = std::make_shared<const std::vector<Matrix>>(std::move(parts));
  return {starts.back(), shared->front().columns(), encoding, [shared, starts](int row, EncodedRow& out) {
            const auto part = std::ranges::upper_bound(starts, row) - starts.begin() - 1;
            (*shared)[part].read(row - starts[part], out);
          }};
}

Matrix Matrix::some_rows(int first, int count) const {
  Matrix part(count, columns_, encoding_,
              [source = *this, first](int row, EncodedRow& out) { source.read(first + row, out); });
  if (resident_) part.resident_ = {resident_, resident_.get() + area(first, encoding_.row_bytes(columns_))};
  return part;
}

Matrix Matrix::some_columns(int first, int count) const {
  if (count == columns_) return *this;
  return {rows_, count, encoding_, [source = *this, first](int row, EncodedRow& out) {
            EncodedRow whole;
            source.read(row, whole);
            const auto cut = [](const auto& from, int offset, auto& to) {
              if (!to.empty()) std::copy_n(from.begin() + offset, to.size(), to.begin());
            };
            cut(whole.codes, out.encoding.code_bytes(first), out.codes);
            cut(whole.scales, out.encoding.groups(first), out.scales);
            cut(whole.offsets, out.encoding.groups(first), out.offsets);
            out.row_scale = whole.row_scale;
          }};
}

Matrix Matrix::recoded(Encoding to, int tensors) const {
  if (to == encoding_) return *this;
  if (holds_exactly(to, encoding_)) {
    return {rows_, columns_, to, [source = *this, to](int row, EncodedRow& out) {
              source.read(row, out);
              out.widen(to);
            }};
  }
  // NVFP4 scales each tensor by its largest magnitude, so reading its first row reads all of it.
  const auto peaks = std::make_shared<std::vector<Peak>>(tensors);
  return {rows_, columns_, to, [source = *this, to, peaks, tensor_rows = rows_ / tensors](int row, EncodedRow& out) {
            Peak& peak = (*peaks)[row / tensor_rows];
            const auto find_peak = [&] {
              const int first = row - row % tensor_rows;
              for (int i = first; i < first + tensor_rows; ++i) {
                peak.value = std::max(peak.value, peak_of(decode_row(source, i, out)));
              }
            };
            if (to == kNvfp4) std::call_once(peak.found, find_peak);
            out.encode(to, decode_row(source, row, out), peak.value);
          }};
}

}  // namespace fresco
