#pragma once

#include "backend/cuda/device/numbers.cuh"
#include "backend/cuda/device/reduce.cuh"
#include "backend/cuda/launch/gemm.h"

namespace fresco::cuda::sm80 {

/// Each lane gives eight values, so eight neighbouring lanes fill `to`. The whole warp must call it, and lanes with
/// nothing to store pass null.
__device__ inline void store_as_int8(const Float8& values, int reader_groups, Int8Tokens* to) {
  constexpr float kLeastPeak = 1e-30F;
  constexpr float kLargestInt8 = 127;
  static_assert(kInt8Group == kQuadLanes * 8, "A quad takes a group.");
  const float peak = fmaxf(quad_reduce(values.largest(), Max{}), kLeastPeak);
  // The multiplier takes a large constant times the scale from each sum. That is exact only if the scale has few bits.
  const float scale = __uint_as_float(__float_as_uint(peak * (1 / kLargestInt8)) & ~0xFFU);
  const float inverse = 1 / scale;
  float total = 0;
  float zero_or_nan = 0;  // Codes alone would hide a value that is not finite.
  const auto pack = [&](float4 four) {
    std::uint32_t word = 0;
    for (const float value : {four.w, four.z, four.y, four.x}) {
      const float code = rintf(value * inverse);
      word = word << kByteBits | (static_cast<int>(code) & 0xFF);
      total += code;
      zero_or_nan += value * 0;
    }
    return word;
  };
  const uint2 codes{pack(values.low), pack(values.high)};
  total = quad_reduce(total + zero_or_nan, Sum{});
  const float stored_scale = scale + total * 0;
  const float sum = scale * total;
  const float other_scale = __shfl_xor_sync(kAllLanes, scale, kQuadLanes);
  const float other_sum = __shfl_xor_sync(kAllLanes, sum, kQuadLanes);
  if (to == nullptr) return;

  const int chunk = lane_index() % (2 * kQuadLanes);
  reinterpret_cast<uint2*>(to->codes)[chunk] = codes;
  if (chunk % kQuadLanes != 0) return;
  const int group = chunk / kQuadLanes;
  const float of_both = group == 0 ? sum + other_sum : -kIntegerZero * (scale + other_scale);
  to->scales[group] = stored_scale;
  to->sums[group] = reader_groups == 1 ? of_both : sum;
}

}  // namespace fresco::cuda::sm80
