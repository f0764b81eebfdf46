#version 460
// Rounds a GEMM's bf16 input to int8, with a scale for each group of 32 values. A run of two groups becomes their 64
// codes, and then for each group its scale and the scale times the sum of its codes.
//
// A workgroup takes one row, and a quad one group at a time.
#include "common.glsl"

ARGUMENTS(ConvertArguments);

/// The correctly rounded inverse of a number with 16 significant bits. A shader's own division is not, and a code must
/// not depend on the driver.
float exact_inverse(float value) {
  int exponent;
  const uint64_t significand = uint64_t(uint(ldexp(frexp(value, exponent), 16)));
  const uint rounded = (uint((1ul << 40) / significand) + 1) >> 1;
  return ldexp(float(rounded), -23 - exponent);
}

/// The codes take the order of a weight's unit: 0, 2, 1, 3.
uint pack_codes(vec4 codes) {
  const uvec4 bytes = uvec4(ivec4(codes)) & 0xFFu;
  return bytes.x | (bytes.z << 8) | (bytes.y << 16) | (bytes.w << 24);
}

void main() {
  const int row = int(gl_WorkGroupID.y * gl_NumWorkGroups.x + gl_WorkGroupID.x);
  const Address target = row_at(args.target, row, args.width / kInt8RunValues * kInt8RunBytes);
  for (int chunk = thread_index(); chunk < args.width / 8; chunk += kThreads) {
    const uvec4 pairs = ConstantChunks(row_at(args.source, row, 2 * args.width)).at[chunk];
    const vec4 low = from_bf16(pairs.xy);
    const vec4 high = from_bf16(pairs.zw);
    // As integers, magnitudes keep their order, and a NaN is the largest.
    const ivec4 magnitudes = max(floatBitsToInt(low) & int(kMagnitudeBits), floatBitsToInt(high) & int(kMagnitudeBits));
    const float peak = intBitsToFloat(-quad_min(-max(max(magnitudes.x, magnitudes.y), max(magnitudes.z, magnitudes.w))));
    const uint scale_bits = is_finite(peak) ? floatBitsToUint(peak * (1.0 / 127)) & ~0xFFu : kNanBits;
    const float scale = uintBitsToFloat(scale_bits);
    const float factor = is_finite(peak) && peak > 1e-30 ? exact_inverse(scale) : 0;
    const vec4 low_codes = roundEven(low * factor);
    const vec4 high_codes = roundEven(high * factor);
    const float sum = quad_sum(sum_of(low_codes + high_codes));

    const Address run = row_at(target, chunk / 8, kInt8RunBytes);
    WordPairs(run).at[chunk % 8] = uvec2(pack_codes(low_codes), pack_codes(high_codes));
    if (chunk % kQuadLanes == 0) Vec2s(run + uint(kInt8RunValues)).at[chunk % 8 / kQuadLanes] = vec2(scale, scale * sum);
  }
}
