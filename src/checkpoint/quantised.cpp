#include "checkpoint/quantised.h"

namespace fresco {

Recipe Recipe::of(Quantization quantization, bool fp8) {
  const Encoding dense = fp8 ? kFp8 : affine(8);
  switch (quantization) {
    case Quantization::fp8:
      return {kFp8, kFp8};
    case Quantization::int8:
      return {affine(8), affine(8)};
    case Quantization::int4:
      return {affine(4), dense};
    case Quantization::nvfp4:
      return {kNvfp4, dense};
    case Quantization::int3:
      return {affine(3), dense};
    case Quantization::none:
      break;
  }
  return {kBf16, kBf16};
}

Matrix QuantisedTensors::matrix(const std::string& name, const Shape& shape) const {
  Matrix matrix = source_.matrix(name, shape);
  const Encoding to = is_experts(name) ? recipe_.experts : recipe_.dense;
  if (stays_bf16(name) || to.bits >= matrix.encoding().bits) return matrix;
  return matrix.recoded(to, is_experts(name) ? static_cast<int>(shape.front()) : 1);
}

}  // namespace fresco
