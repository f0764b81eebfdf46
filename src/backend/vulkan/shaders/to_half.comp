#version 460
// Turns a GEMM's bf16 input into half precision, which Gemma's activations would overflow. Each row is scaled by the
// power of two that puts its peak just under 2^15. That is exact for all values within 2^31 of the peak.
//
// A workgroup takes one row, and reads it twice.
#include "common.glsl"
#include "reduce.glsl"

ARGUMENTS(ConvertArguments);

const int kBias = 127;
const int kPeakExponent = 14;

void main() {
  const int row = int(gl_WorkGroupID.y * gl_NumWorkGroups.x + gl_WorkGroupID.x);
  ConstantChunks source = ConstantChunks(row_at(args.source, row, 2 * args.width));
  uvec4 peaks = uvec4(0);
  for (int i = thread_index(); i < args.width / 8; i += kThreads) {
    const uvec4 pairs = source.at[i];
    peaks = max(peaks, max((pairs << 16) & kMagnitudeBits, pairs & kMagnitudeBits));
  }
  const int own_exponent = int(max(max(peaks.x, peaks.y), max(peaks.z, peaks.w)) >> 23) - kBias;
  // Within these bounds both the factor and its inverse are normal numbers.
  const int exponent = clamp(-workgroup_min(-own_exponent), kPeakExponent + 1 - kBias, kBias);
  const float factor = ldexp(1.0, kPeakExponent - exponent);
  for (int i = thread_index(); i < args.width / 8; i += kThreads) {
    const uvec4 pairs = source.at[i];
    Chunks(row_at(args.target, row, 2 * args.width)).at[i] =
        uvec4(to_half(from_bf16(pairs.xy) * factor), to_half(from_bf16(pairs.zw) * factor));
  }
  if (thread_index() == 0) Floats(args.row_scales).at[row] = ldexp(1.0, exponent - kPeakExponent);
}
