// What the kernels share: launching, sums over threads, and four floats at a time.
#pragma once

#include <cuda_bf16.h>
#include <cuda_fp8.h>

#include <cstdint>
#include <numbers>

#include "backend/cuda/launch/queue.h"
#include "quant/small_floats.h"

namespace fresco::cuda {

constexpr int kWarpSize = 32;
constexpr unsigned kAllLanes = 0xFFFFFFFFU;

struct Grid {
  dim3 blocks;
  int threads;
  int shared_bytes = 0;
  int cluster_blocks = 1;  ///< Along x, on Hopper.
  /// Small blocks that start early all crowd onto the few multiprocessors that the kernel before them leaves free.
  bool starts_early = true;
};

/// The kernel must call `await_inputs`.
template <class... Parameters, class... Arguments>
void launch(Queue& queue, const char* name, void (*kernel)(Parameters...), const Grid& grid,
            const Arguments&... arguments) {
  if (grid.shared_bytes > 0) allow_all_shared_memory(reinterpret_cast<const void*>(kernel), name);
  std::array<cudaLaunchAttribute, 2> attributes{};
  cudaLaunchConfig_t config{grid.blocks, dim3(grid.threads), static_cast<std::size_t>(grid.shared_bytes),
                            queue.stream(), attributes.data()};
  if (queue.overlaps_launches() && grid.starts_early) {
    attributes[config.numAttrs].id = cudaLaunchAttributeProgrammaticStreamSerialization;
    attributes[config.numAttrs++].val.programmaticStreamSerializationAllowed = 1;
  }
  if (grid.cluster_blocks > 1) {
    attributes[config.numAttrs].id = cudaLaunchAttributeClusterDimension;
    attributes[config.numAttrs++].val.clusterDim = {static_cast<unsigned>(grid.cluster_blocks), 1, 1};
  }
  check(cudaLaunchKernelEx(&config, kernel, arguments...), name);
  queue.launched(name);
}

/// On Hopper a kernel starts while the one before it still runs. Until this call it may read only weights and the
/// batch, and write only shared memory.
__device__ inline void await_inputs() {
#if __CUDA_ARCH__ >= 900
  asm volatile("griddepcontrol.wait; griddepcontrol.launch_dependents;" ::: "memory");
#endif
}

__device__ inline int thread_index() { return static_cast<int>(threadIdx.x); }
__device__ inline int thread_count() { return static_cast<int>(blockDim.x); }
__device__ inline int lane_index() { return thread_index() % kWarpSize; }
__device__ inline int warp_index() { return thread_index() / kWarpSize; }
__device__ inline int block_x() { return static_cast<int>(blockIdx.x); }
__device__ inline int block_y() { return static_cast<int>(blockIdx.y); }
__device__ inline int block_z() { return static_cast<int>(blockIdx.z); }
__device__ inline int block_count() { return static_cast<int>(gridDim.x); }

/// Asks L2 for a range, in multiples of 16 bytes, so that memory works while the kernel before this one runs. The
/// block's first warp shares it out.
__device__ inline void prefetch_range([[maybe_unused]] const std::byte* data, [[maybe_unused]] int bytes) {
#if __CUDA_ARCH__ >= 900
  constexpr int kPiece = 4096;
  for (int at = kPiece * thread_index(); warp_index() == 0 && at < bytes; at += kPiece * kWarpSize)
    asm volatile("cp.async.bulk.prefetch.L2.global [%0], %1;" ::"l"(data + at), "r"(min(kPiece, bytes - at)));
#endif
}

/// Combines the values of each aligned group of `Lanes` lanes. Every lane gets its group's result.
template <int Lanes = kWarpSize, class T, class Combine>
__device__ T across_lanes(T value, Combine combine) {
#pragma unroll
  for (int distance = Lanes / 2; distance > 0; distance /= 2) {
    value = combine(value, __shfl_xor_sync(kAllLanes, value, distance));
  }
  return value;
}

/// Every thread gets the result. `T{}` must change nothing when combined.
template <class T, class Combine>
__device__ T across_block(T value, Combine combine) {
  __shared__ T partials[kWarpSize];
  value = across_lanes(value, combine);
  __syncthreads();  // an earlier call may still be reading
  if (lane_index() == 0) partials[warp_index()] = value;
  __syncthreads();
  return across_lanes(lane_index() < thread_count() / kWarpSize ? partials[lane_index()] : T{}, combine);
}

/// Among four neighbouring lanes, word `j` of lane `t` becomes word `t` of lane `j`.
__device__ inline uint4 transpose_words(uint4 words) {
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

/// Orders floats as unsigned integers, all above 0.
__device__ inline std::uint32_t ordered_bits(float value) {
  const std::uint32_t bits = __float_as_uint(value + 0.0F);  // which makes -0 into 0
  return (bits & 0x80000000U) != 0 ? ~bits : bits | 0x80000000U;
}

/// The same, with the lower index first among equals.
__device__ inline std::uint64_t rank_key(float value, int index) {
  return std::uint64_t{ordered_bits(value)} << 32U | ~static_cast<std::uint32_t>(index);
}

__device__ inline float ranked_value(std::uint64_t key) {
  const auto bits = static_cast<std::uint32_t>(key >> 32U);
  return __uint_as_float((bits & 0x80000000U) != 0 ? bits & 0x7FFFFFFFU : ~bits);
}

__device__ inline int ranked_index(std::uint64_t key) { return static_cast<int>(~static_cast<std::uint32_t>(key)); }

__device__ inline float4 operator+(float4 a, float4 b) { return {a.x + b.x, a.y + b.y, a.z + b.z, a.w + b.w}; }
__device__ inline float4 operator-(float4 a, float4 b) { return {a.x - b.x, a.y - b.y, a.z - b.z, a.w - b.w}; }
__device__ inline float4 operator*(float4 a, float4 b) { return {a.x * b.x, a.y * b.y, a.z * b.z, a.w * b.w}; }
__device__ inline float4 operator*(float4 a, float b) { return {a.x * b, a.y * b, a.z * b, a.w * b}; }
__device__ inline float squares(float4 a) { return a.x * a.x + a.y * a.y + a.z * a.z + a.w * a.w; }

/// Two bf16 in one register, the first in the low half.
__device__ inline std::uint32_t pack_bf16(float first, float second) {
  const __nv_bfloat162_raw pair = __floats2bfloat162_rn(first, second);
  return std::uint32_t{pair.y} << 16U | pair.x;
}

__device__ inline std::uint32_t pack_f16(float first, float second) {
  const __half2_raw pair = __floats2half2_rn(first, second);
  return std::uint32_t{pair.y} << 16U | pair.x;
}

__device__ inline float4 load4(const float* from) { return *reinterpret_cast<const float4*>(from); }
__device__ inline void store4(float* to, float4 value) { *reinterpret_cast<float4*>(to) = value; }

__device__ inline float4 widen(uint2 bits) {
  return {__uint_as_float(bits.x << 16U), __uint_as_float(bits.x & 0xFFFF0000U), __uint_as_float(bits.y << 16U),
          __uint_as_float(bits.y & 0xFFFF0000U)};
}

__device__ inline float4 load4(const Bf16* from) { return widen(*reinterpret_cast<const uint2*>(from)); }

/// Eight bf16 as the pairs of columns `i` and `i + 4`.
__device__ inline uint4 pair_columns(uint4 eight) {
  return {__byte_perm(eight.x, eight.z, 0x5410), __byte_perm(eight.x, eight.z, 0x7632),
          __byte_perm(eight.y, eight.w, 0x5410), __byte_perm(eight.y, eight.w, 0x7632)};
}

__device__ inline float peak(float4 a) { return fmaxf(fmaxf(fabsf(a.x), fabsf(a.y)), fmaxf(fabsf(a.z), fabsf(a.w))); }

/// What to divide values by, so that the largest becomes e4m3's.
__device__ inline float e4m3_scale(float peak) { return fmaxf(peak, 1e-20F) * (1 / kLargestE4m3); }

__device__ inline std::uint32_t pack_e4m3(float4 value) { return __nv_fp8x4_e4m3(value).__x; }

__device__ inline void store4(std::uint8_t* to, float4 value) {
  *reinterpret_cast<std::uint32_t*>(to) = pack_e4m3(value);
}

__device__ inline void store2(Bf16* to, float2 value) {
  *reinterpret_cast<std::uint32_t*>(to) = pack_bf16(value.x, value.y);
}

__device__ inline void store4(Bf16* to, float4 value) {
  *reinterpret_cast<uint2*>(to) = {pack_bf16(value.x, value.y), pack_bf16(value.z, value.w)};
}

constexpr float kLog2E = std::numbers::log2e_v<float>;

// One instruction each, without the library's care for subnormals.
__device__ inline float power_of_two(float exponent) {
  asm("ex2.approx.ftz.f32 %0, %0;" : "+f"(exponent));
  return exponent;
}

__device__ inline float reciprocal(float value) {
  asm("rcp.approx.ftz.f32 %0, %0;" : "+f"(value));
  return value;
}

__device__ inline float norm_factor(float sum_of_squares, int count, float epsilon) {
  return rsqrtf(sum_of_squares / static_cast<float>(count) + epsilon);
}

/// `gelu_tanh(gate) * up`, with `(1 + tanh(x)) / 2` written as a logistic function.
__device__ inline float gated(float gate, float up) {
  const float inner = gate * (0.7978845608F + 0.0356774081F * gate * gate);
  return gate * reciprocal(1 + power_of_two(-2 * kLog2E * inner)) * up;
}

}  // namespace fresco::cuda
