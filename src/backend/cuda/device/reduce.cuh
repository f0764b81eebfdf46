// Reductions, prefix sums and exchanges among threads. All threads of the warp or block must make each call.
#pragma once

#include <cstdint>

#include "backend/cuda/device/threads.cuh"

namespace fresco::cuda {

struct Sum {
  template <class T>
  __device__ T operator()(T a, T b) const {
    return a + b;
  }
};

struct Max {
  template <class T>
  __device__ T operator()(T a, T b) const {
    return max(a, b);
  }
};

/// Reduces each aligned run of `Lanes` lanes. Every lane gets the result of its run.
template <int Lanes = kWarpSize, class T, class Combine>
__device__ T warp_reduce(T value, Combine combine) {
#pragma unroll
  for (int distance = Lanes / 2; distance > 0; distance /= 2) {
    value = combine(value, __shfl_xor_sync(kAllLanes, value, distance));
  }
  return value;
}

/// The warp's largest value, of values that are not negative. Their bits have the same order.
__device__ inline float warp_max_magnitude(float value) {
  return __uint_as_float(__reduce_max_sync(kAllLanes, __float_as_uint(value)));
}

template <class T, class Combine>
__device__ T quad_reduce(T value, Combine combine) {
  return warp_reduce<kQuadLanes>(value, combine);
}

/// Every thread gets the result. `T{}` must be the identity of `combine`, so `Max` takes no negative values.
template <class T, class Combine>
__device__ T block_reduce(T value, Combine combine) {
  __shared__ T partials[kWarpSize];
  value = warp_reduce(value, combine);
  __syncthreads();  // An earlier call may still be reading the partials.
  if (lane_index() == 0) partials[warp_index()] = value;
  __syncthreads();
  return warp_reduce(lane_index() < warp_count() ? partials[lane_index()] : T{}, combine);
}

/// The sum of the values of this lane and all lanes before it.
template <class T>
__device__ T warp_inclusive_sum(T value) {
#pragma unroll
  for (int distance = 1; distance < kWarpSize; distance *= 2) {
    const T other = __shfl_up_sync(kAllLanes, value, distance);
    if (lane_index() >= distance) value += other;
  }
  return value;
}

/// Transposes the 4 x 4 words of a quad: word `j` of lane `t` becomes word `t` of lane `j`.
__device__ inline uint4 quad_transpose(uint4 words) {
  const auto exchange = [](std::uint32_t& first, std::uint32_t& second, int distance) {
    const bool upper = (lane_index() & distance) != 0;
    const std::uint32_t other = __shfl_xor_sync(kAllLanes, upper ? first : second, distance);
    first = upper ? other : first;
    second = upper ? second : other;
  };
  exchange(words.x, words.y, 1);
  exchange(words.z, words.w, 1);
  exchange(words.x, words.z, 2);
  exchange(words.y, words.w, 2);
  return words;
}

}  // namespace fresco::cuda
