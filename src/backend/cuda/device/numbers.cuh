// Arithmetic on four floats at a time, conversions to and from the small types, and the model's elementwise functions.
#pragma once

#include <cuda_bf16.h>
#include <cuda_fp16.h>
#include <cuda_fp8.h>

#include <cstdint>
#include <numbers>

#include "base/numbers.h"
#include "quant/small_floats.h"

namespace fresco::cuda {

__device__ inline float4 operator+(float4 a, float4 b) { return {a.x + b.x, a.y + b.y, a.z + b.z, a.w + b.w}; }
__device__ inline float4 operator-(float4 a, float4 b) { return {a.x - b.x, a.y - b.y, a.z - b.z, a.w - b.w}; }
__device__ inline float4 operator*(float4 a, float4 b) { return {a.x * b.x, a.y * b.y, a.z * b.z, a.w * b.w}; }
__device__ inline float4 operator*(float4 a, float b) { return {a.x * b, a.y * b, a.z * b, a.w * b}; }
__device__ inline float4 multiply_add(float4 a, float b, float4 c) {
  return {fmaf(a.x, b, c.x), fmaf(a.y, b, c.y), fmaf(a.z, b, c.z), fmaf(a.w, b, c.w)};
}
__device__ inline float sum_of_squares(float4 a) { return a.x * a.x + a.y * a.y + a.z * a.z + a.w * a.w; }
__device__ inline float abs_max(float4 a) {
  return fmaxf(fmaxf(fabsf(a.x), fabsf(a.y)), fmaxf(fabsf(a.z), fabsf(a.w)));
}

/// Puts two bf16 into one register, with the first in the low half.
__device__ inline std::uint32_t to_bf16x2(float first, float second) {
  const __nv_bfloat162_raw pair = __floats2bfloat162_rn(first, second);
  return std::uint32_t{pair.y} << 16U | pair.x;
}

__device__ inline std::uint32_t to_f16x2(float first, float second) {
  const __half2_raw pair = __floats2half2_rn(first, second);
  return std::uint32_t{pair.y} << 16U | pair.x;
}

__device__ inline std::uint32_t to_e4m3x4(float4 value) { return __nv_fp8x4_e4m3(value).__x; }

/// A bf16 is the upper half of a float.
__device__ inline float4 from_bf16x4(uint2 bits) {
  constexpr std::uint32_t kUpperHalf = 0xFFFF0000U;
  return {__uint_as_float(bits.x << 16U), __uint_as_float(bits.x & kUpperHalf), __uint_as_float(bits.y << 16U),
          __uint_as_float(bits.y & kUpperHalf)};
}

__device__ inline float4 from_f16x4(uint2 bits) {
  const float2 low = __half22float2(reinterpret_cast<const __half2&>(bits.x));
  const float2 high = __half22float2(reinterpret_cast<const __half2&>(bits.y));
  return {low.x, low.y, high.x, high.y};
}

/// The scale by which values are divided so that `largest` becomes the largest e4m3. It is never zero.
__device__ inline float e4m3_scale(float largest) {
  constexpr float kLeastMagnitude = 1e-20F;
  return fmaxf(largest, kLeastMagnitude) * (1 / kLargestE4m3);
}

// Vector loads and stores, which convert to and from the pointer's type. A byte is an e4m3.
__device__ inline float4 load4(const float* from) { return *reinterpret_cast<const float4*>(from); }
__device__ inline float4 load4(const Bf16* from) { return from_bf16x4(*reinterpret_cast<const uint2*>(from)); }
__device__ inline void store4(float* to, float4 value) { *reinterpret_cast<float4*>(to) = value; }

__device__ inline void store4(Bf16* to, float4 value) {
  *reinterpret_cast<uint2*>(to) = {to_bf16x2(value.x, value.y), to_bf16x2(value.z, value.w)};
}

__device__ inline void store4(std::uint8_t* to, float4 value) {
  *reinterpret_cast<std::uint32_t*>(to) = to_e4m3x4(value);
}

/// Eight neighbouring channels, which are one 16-byte access in bf16.
struct Float8 {
  float4 low;
  float4 high;

  static __device__ Float8 of_bf16(uint4 bits) {
    return {from_bf16x4({bits.x, bits.y}), from_bf16x4({bits.z, bits.w})};
  }
  static __device__ Float8 of_f16(uint4 bits) { return {from_f16x4({bits.x, bits.y}), from_f16x4({bits.z, bits.w})}; }

  __device__ Float8 operator+(const Float8& other) const { return {low + other.low, high + other.high}; }
  __device__ Float8 operator-(const Float8& other) const { return {low - other.low, high - other.high}; }
  __device__ Float8 operator*(const Float8& other) const { return {low * other.low, high * other.high}; }
  __device__ Float8 operator*(float factor) const { return {low * factor, high * factor}; }
  [[nodiscard]] __device__ float squares() const { return sum_of_squares(low) + sum_of_squares(high); }
  [[nodiscard]] __device__ float largest() const { return fmaxf(abs_max(low), abs_max(high)); }
};

__device__ inline Float8 load8(const float* from) { return {load4(from), load4(from + 4)}; }
__device__ inline Float8 load8(const Bf16* from) { return Float8::of_bf16(*reinterpret_cast<const uint4*>(from)); }

__device__ inline void store8(float* to, const Float8& value) {
  store4(to, value.low);
  store4(to + 4, value.high);
}

__device__ inline uint4 to_bf16x8(const Float8& value) {
  const auto& [low, high] = value;
  return {to_bf16x2(low.x, low.y), to_bf16x2(low.z, low.w), to_bf16x2(high.x, high.y), to_bf16x2(high.z, high.w)};
}

__device__ inline uint2 to_e4m3x8(const Float8& value) { return {to_e4m3x4(value.low), to_e4m3x4(value.high)}; }

__device__ inline void store8(Bf16* to, const Float8& value) { *reinterpret_cast<uint4*>(to) = to_bf16x8(value); }
__device__ inline void store8(std::uint8_t* to, const Float8& value) {
  *reinterpret_cast<uint2*>(to) = to_e4m3x8(value);
}

__device__ inline void store2(Bf16* to, float2 value) {
  *reinterpret_cast<std::uint32_t*>(to) = to_bf16x2(value.x, value.y);
}

constexpr float kLog2E = std::numbers::log2e_v<float>;

// These two take one instruction each, because they flush subnormals to zero.
__device__ inline float fast_exp2(float exponent) {
  asm("ex2.approx.ftz.f32 %0, %0;" : "+f"(exponent));
  return exponent;
}

__device__ inline float fast_reciprocal(float value) {
  asm("rcp.approx.ftz.f32 %0, %0;" : "+f"(value));
  return value;
}

/// What RMSNorm multiplies `count` values by, given the sum of their squares.
__device__ inline float inverse_rms(float squares, int count, float epsilon) {
  return rsqrtf(squares / static_cast<float>(count) + epsilon);
}

/// `gelu_tanh(gate) * up`. GELU's `(1 + tanh(x)) / 2` is computed as `1 / (1 + exp(-2 x))`.
__device__ inline float geglu(float gate, float up) {
  constexpr float kLinear = 0.7978845608F;  // sqrt(2 / pi)
  constexpr float kCubic = 0.0356774081F;   // 0.044715 sqrt(2 / pi)
  const float x = gate * (kLinear + kCubic * gate * gate);
  return gate * fast_reciprocal(1 + fast_exp2(-2 * kLog2E * x)) * up;
}

}  // namespace fresco::cuda
