// Quantises activations for the GEMMs with affine weights of 3 or 4 bits. Their dot products each sum a quad of four
// neighbouring inputs. Codes are multiplied as they are, and a group's scale and offset are applied to its whole sum:
//
//   sum of (code * scale + offset) * x  =  scale * x_scale * (sum of code * x_int8) + offset * (sum of x)
//
// For each group of channels, a quantised panel holds these lines, with one 32-bit lane for each row:
//
//   | quad 0 | quad 1 | .. | quad group/4 - 1 | x_scale | sum of x |
#if defined(FRESCO_CPU_INT8_PANEL_INL) == defined(HWY_TARGET_TOGGLE)
#ifdef FRESCO_CPU_INT8_PANEL_INL
#undef FRESCO_CPU_INT8_PANEL_INL
#else
#define FRESCO_CPU_INT8_PANEL_INL
#endif

#include "backend/cpu/decode_inl.h"

HWY_BEFORE_NAMESPACE();
namespace fresco::cpu::HWY_NAMESPACE {

using Sums = hn::RebindToSigned<Floats>;

inline constexpr int kQuad = 4;

/// Quantises one vector's worth of a panel's rows in place. That is safe because the output is smaller, and so never
/// overtakes the input.
HWY_INLINE void quantise_rows(float* rows, int channels, int group) {
  constexpr float kLeastPeak = 1e-30F;  // keeps a group of zeros from dividing by zero
  constexpr float kLargestInt8 = 127;
  const Floats floats;
  const float* in = rows;
  float* out = rows;
  for (int first = 0; first < channels; first += group) {
    auto peak = hn::Set(floats, kLeastPeak);
    auto poison = hn::Zero(floats);  // becomes NaN if an input is not finite, which int8 alone would hide
    for (int i = 0; i < group; ++i) {
      const auto value = hn::Load(floats, in + area(i, kPanelRows));
      peak = hn::Max(hn::Abs(value), peak);
      poison = hn::MulAdd(value, hn::Zero(floats), poison);
    }
    const auto scale = peak * hn::Set(floats, 1 / kLargestInt8);
    const auto inverse = hn::Set(floats, 1) / scale;
    auto total = hn::Zero(Sums());
    for (int i = 0; i < group; i += kQuad, out += kPanelRows) {
      auto quad = hn::Zero(Sums());
      for (int byte = 0; byte < kQuad; ++byte, in += kPanelRows) {
        const auto level = hn::NearestInt(hn::Load(floats, in) * inverse);
        total = total + level;
        quad = quad | hn::ShiftLeftSame(level & hn::Set(Sums(), 0xFF), 8 * byte);
      }
      hn::Store(hn::BitCast(floats, quad), floats, out);
    }
    hn::Store(scale, floats, out);
    hn::Store(hn::MulAdd(hn::ConvertTo(floats, total), scale, poison), floats, out + kPanelRows);
    out += area(2, kPanelRows);
  }
}

}  // namespace fresco::cpu::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#endif
