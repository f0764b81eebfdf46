#version 460
// Reads a buffer of zeros, to measure the bandwidth of memory.
#include "common.glsl"

ARGUMENTS(ReadAllArguments);

void main() {
  const uint first = gl_WorkGroupID.x * uint(kThreads * args.chunks_of_a_thread) + gl_LocalInvocationIndex;
  uvec4 bits = uvec4(0);
  for (int i = 0; i < args.chunks_of_a_thread; i += 4) {
    EACH(j, 4) bits |= Chunks(args.data).at[first + uint((i + j) * kThreads)];
  }
  // This never happens, but the compiler cannot know, and so keeps the loads.
  if (bits != uvec4(0)) Chunks(args.data).at[first] = bits;
}
