// Arm's GEMM for affine weights of 3 or 4 bits and int8 activations. int8_panel_inl.h has the formula and the layout.
//
//   panel          16 rows x all inputs    kept in cache for all outputs
//   micro-kernel   16 rows x 4 outputs     16 int32 accumulators for the current group; the float totals stay in `out`
//
// It is bound by `sdot`, which multiplies four rows' quads by one quad of a register of codes. So 16 codes are unpacked
// once, in a register, for 16 `sdot`s.
//
// It uses intrinsics because Highway has no `sdot` by lane, and dispatches to dot products only on cores that also have
// bf16. That would leave out Neoverse N1, Cortex-A76 and A78.
#include "backend/cpu/neon_int8_gemm.h"

#ifdef __aarch64__
#include <arm_neon.h>

#include <algorithm>
#include <cstring>

namespace fresco::cpu {
namespace {

constexpr int kLanes = 4;
constexpr int kVectors = kPanelRows / kLanes;
constexpr int kMicroChannels = 4;
/// One register holds this many codes, which is also the smallest group.
constexpr int kStepInputs = 16;

/// For each of a register's codes, the byte that it starts in and its first bit there.
template <int Bits>
struct CodePlaces {
  std::array<std::uint8_t, kStepInputs> bytes{};
  std::array<std::int8_t, kStepInputs> bits{};

  constexpr CodePlaces() {
    for (int code = 0; code < kStepInputs; ++code) {
      bytes[code] = static_cast<std::uint8_t>(code * Bits / 8);
      bits[code] = static_cast<std::int8_t>(code * Bits % 8);
    }
  }
};

/// Gives each of 16 codes a byte. It may read two bytes past them, which is safe as the row's groups follow its codes.
template <int Bits>
int8x16_t unpack_codes(const std::uint8_t* packed) {
  static constexpr CodePlaces<Bits> kPlaces;
  const uint8x16_t first_byte = vld1q_u8(kPlaces.bytes.data());
  const int8x16_t first_bit = vld1q_s8(kPlaces.bits.data());
  const uint8x16_t bytes = vcombine_u8(vld1_u8(packed), vdup_n_u8(0));
  uint8x16_t codes = vshlq_u8(vqtbl1q_u8(bytes, first_byte), -first_bit);
  if constexpr (8 % Bits != 0) {
    // A code may end in the next byte.
    codes |= vshlq_u8(vqtbl1q_u8(bytes, first_byte + 1), 8 - first_bit);
  }
  return vreinterpretq_s8_u8(codes & vdupq_n_u8((1U << Bits) - 1));
}

/// One output's sums for the rows of a panel.
using Sums = std::array<int32x4_t, kVectors>;

template <int Quad, std::size_t Channels>
[[gnu::target("+dotprod"), gnu::always_inline]] inline void add_quad(std::array<Sums, Channels>& sums,
                                                                     const std::array<int8x16_t, Channels>& codes,
                                                                     const float* in) {
#pragma GCC unroll 4
  for (int v = 0; v < kVectors; ++v) {
    const int8x16_t inputs = vreinterpretq_s8_f32(vld1q_f32(in + area(Quad, kPanelRows) + area(v, kLanes)));
#pragma GCC unroll 4
    for (std::size_t c = 0; c < Channels; ++c) sums[c][v] = vdotq_laneq_s32(sums[c][v], inputs, codes[c], Quad);
  }
}

/// Adds one group's sums to an output's totals. `in` points to the group's `x_scale`, which the sum of x follows.
[[gnu::always_inline]] inline void add_group(const Sums& sums, const std::uint8_t* stored_group, const float* in,
                                             float* totals) {
  AffineGroup group{};
  std::memcpy(&group, stored_group, sizeof group);
#pragma GCC unroll 4
  for (int v = 0; v < kVectors; ++v, in += kLanes, totals += kLanes) {
    const float32x4_t scaled = vcvtq_f32_s32(sums[v]) * vld1q_f32(in);
    const float32x4_t total = vfmaq_n_f32(vld1q_f32(totals), scaled, to_float(group.scale));
    vst1q_f32(totals, vfmaq_n_f32(total, vld1q_f32(in + kPanelRows), to_float(group.offset)));
  }
}

template <int Bits, int Channels>
[[gnu::target("+dotprod")]] void micro_kernel(const GemmWeights& weights, int output, const float* in, float* out) {
  const std::size_t row_bytes = weights.encoding.row_bytes(weights.columns);
  const std::uint8_t* packed = static_cast<const std::uint8_t*>(weights.data) + output * row_bytes;
  const std::uint8_t* stored_group = packed + weights.encoding.code_bytes(weights.columns);
  const int group = weights.encoding.group;
  std::fill_n(out, area(Channels, kPanelRows), 0);
  for (int left = weights.inputs; left > 0; left -= group) {
    std::array<Sums, Channels> sums{};
    for (int done = 0; done < group; done += kStepInputs) {
      std::array<int8x16_t, Channels> codes{};
#pragma GCC unroll 4
      for (int c = 0; c < Channels; ++c) codes[c] = unpack_codes<Bits>(packed + c * row_bytes);
      add_quad<0>(sums, codes, in);
      add_quad<1>(sums, codes, in);
      add_quad<2>(sums, codes, in);
      add_quad<3>(sums, codes, in);
      packed += kStepInputs * Bits / 8;
      in += area(4, kPanelRows);
    }
#pragma GCC unroll 4
    for (int c = 0; c < Channels; ++c) add_group(sums[c], stored_group + c * row_bytes, in, out + area(c, kPanelRows));
    stored_group += sizeof(AffineGroup);
    in += area(2, kPanelRows);
  }
}

template <int Bits>
void gemm_panel(const GemmWeights& weights, const float* in, float* out) {
  int output = 0;
  for (; output + kMicroChannels <= weights.outputs; output += kMicroChannels)
    micro_kernel<Bits, kMicroChannels>(weights, output, in, out + area(output, kPanelRows));
  for (; output < weights.outputs; ++output) micro_kernel<Bits, 1>(weights, output, in, out + area(output, kPanelRows));
}

}  // namespace

void neon_int8_gemm(const GemmWeights& weights, const Panels& in, const Panels& out) {
  const auto kernel = weights.encoding.bits == 3 ? gemm_panel<3> : gemm_panel<4>;
  for (int panel = 0; panel < in.count; ++panel) kernel(weights, in.panel(panel), out.panel(panel));
}

}  // namespace fresco::cpu
#endif
