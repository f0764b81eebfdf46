#version 460
// Joins attention's splits of the keys, in their order. A workgroup takes one head (x) of one row (y), and has a thread
// for every four channels.
#include "common.glsl"
#include "batch.glsl"

ARGUMENTS(JoinArguments);

void main() {
  const int row = int(gl_WorkGroupID.y);
  if (Rows(args.rows).at[row].segment == kPadding) return;
  const int index = row * args.heads + int(gl_WorkGroupID.x);
  const int head_bytes = 8 * kThreads;
  Vec2s softmax = Vec2s(row_at(args.partial_softmax, index, 8 * args.splits));
  float top = kLowest;
  for (int split = 0; split < args.splits; ++split) top = max(top, softmax.at[split].x);

  vec4 sum = vec4(0);
  float mass = 0;
  for (int split = 0; split < args.splits; ++split) {
    const float weight = exp(softmax.at[split].x - top) * softmax.at[split].y;
    const Address partial = row_at(args.partial_outputs, index * args.splits + split, head_bytes);
    sum += weight * from_half(ConstantWordPairs(partial).at[thread_index()]);
    mass += weight;
  }
  WordPairs(row_at(args.target, index, head_bytes)).at[thread_index()] = to_bf16(sum / mass);
}
