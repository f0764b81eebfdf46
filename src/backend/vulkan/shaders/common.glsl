// What every shader starts with: device addresses, number formats, and sums over a workgroup.
//
// All buffers are reached by address, so there are no descriptors. Nothing is loaded or stored in less than 32 bits,
// and nothing assumes a subgroup of more than 4 threads.
#extension GL_EXT_buffer_reference : require
#extension GL_EXT_control_flow_attributes : require
#extension GL_EXT_scalar_block_layout : require
#extension GL_EXT_shader_explicit_arithmetic_types_int64 : require
#extension GL_KHR_shader_subgroup_arithmetic : require
#extension GL_KHR_shader_subgroup_quad : require

#define Address uint64_t
#include "arguments.h"

layout(local_size_x = kUsualThreads, local_size_x_id = kThreadsId) in;
const int kThreads = int(gl_WorkGroupSize.x);
const int kQuadLanes = 4;

#define EACH(i, count) [[unroll]] for (int i = 0; i < (count); ++i)
#define ARGUMENTS(Type) layout(push_constant, scalar) uniform Block { Type args; }
#define ARRAY(Name, Type, alignment) layout(buffer_reference, scalar, buffer_reference_align = alignment) buffer Name { Type at[]; }
#define CONSTANT_ARRAY(Name, Type, alignment) layout(buffer_reference, scalar, buffer_reference_align = alignment) readonly buffer Name { Type at[]; }

ARRAY(Ints, int, 4);
ARRAY(Words, uint, 4);
ARRAY(Floats, float, 4);
ARRAY(Vec2s, vec2, 8);
ARRAY(Vec4s, vec4, 16);
ARRAY(WordPairs, uvec2, 8);
ARRAY(Chunks, uvec4, 16);  // A chunk is 16 bytes, the widest load.
CONSTANT_ARRAY(ConstantWords, uint, 4);
CONSTANT_ARRAY(ConstantWordPairs, uvec2, 8);
CONSTANT_ARRAY(ConstantChunks, uvec4, 16);
CONSTANT_ARRAY(Addresses, Address, 8);

int thread_index() { return int(gl_LocalInvocationIndex); }
int ceil_div(int value, int divisor) { return (value + divisor - 1) / divisor; }
bool is_set(Address address) { return address != 0ul; }
Address row_at(Address matrix, int row, int row_bytes) { return matrix + Address(uint(row)) * Address(uint(row_bytes)); }

// A driver may compile as if no NaN existed, so these look at the bits.
const uint kMagnitudeBits = 0x7FFFFFFFu;
const uint kInfinityBits = 0x7F800000u;
const uint kNanBits = 0x7FC00000u;
bool is_finite(float value) { return (floatBitsToUint(value) & kMagnitudeBits) < kInfinityBits; }
bool is_nan(float value) { return (floatBitsToUint(value) & kMagnitudeBits) > kInfinityBits; }

/// It stands for minus infinity, but a difference of two of them is still a number.
const float kLowest = -1e30;
const float kLog2E = 1.4426950408889634;

vec2 from_bf16(uint pair) { return uintBitsToFloat(uvec2(pair << 16, pair & 0xFFFF0000u)); }
vec4 from_bf16(uvec2 pairs) { return vec4(from_bf16(pairs.x), from_bf16(pairs.y)); }

/// Rounds the upper half of the bits to nearest, ties to even. A NaN stays a NaN.
uint rounded_bits(float value) {
  const uint bits = floatBitsToUint(value);
  return is_nan(value) ? kNanBits : bits + 0x7FFFu + ((bits >> 16) & 1u);
}
uint to_bf16(vec2 values) { return (rounded_bits(values.x) >> 16) | (rounded_bits(values.y) & 0xFFFF0000u); }
uvec2 to_bf16(vec4 values) { return uvec2(to_bf16(values.xy), to_bf16(values.zw)); }
uvec2 to_half(vec4 values) { return uvec2(packHalf2x16(values.xy), packHalf2x16(values.zw)); }
vec4 from_half(uvec2 pairs) { return vec4(unpackHalf2x16(pairs.x), unpackHalf2x16(pairs.y)); }

float sum_of(vec4 values) { return (values.x + values.y) + (values.z + values.w); }
float max_of(vec4 values) { return max(max(values.x, values.y), max(values.z, values.w)); }

/// The built-in tanh may overflow to NaN.
vec4 safe_tanh(vec4 x) { return 1 - 2 / (exp2(min(x, 20) * (2 * kLog2E)) + 1); }

/// The cosine and the sine. The built-in ones are only accurate from -π to π, so whole turns are taken off first. A turn
/// is split into parts whose products with up to 65,536 are exact.
vec2 cos_and_sin(float angle) {
  const float turns = roundEven(angle * 0.15915494309189535);
  precise float rest = angle - turns * 6.28125;
  rest -= turns * 0.0019378662109375;
  rest -= turns * -2.559031351023075e-6;
  return vec2(cos(rest), sin(rest));
}

#define QUAD_REDUCTION(name, Type, combine) \
  Type name(Type value) { \
    value = combine(value, subgroupQuadSwapHorizontal(value)); \
    return combine(value, subgroupQuadSwapVertical(value)); \
  }

float plus(float a, float b) { return a + b; }
QUAD_REDUCTION(quad_sum, float, plus)
QUAD_REDUCTION(quad_max, float, max)
QUAD_REDUCTION(quad_min, int, min)
