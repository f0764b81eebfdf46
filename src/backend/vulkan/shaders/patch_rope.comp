#version 460
// The start of `PatchAttention`. It applies each head's RMSNorm and RoPE, and pads the head with zeros. It also writes
// a batch of one image, whose pages lie in order, so that attention.comp can do the rest.
//
// A workgroup takes one head (x) of one patch (y), and has a thread for every two channels of the padded head.
#include "common.glsl"
#include "batch.glsl"
#include "patches.glsl"
#include "reduce.glsl"

ARGUMENTS(PatchRopeArguments);

/// As `PatchTurn` says. The values are not yet normalised.
float turned(Floats source, Floats norm_weight, ivec2 place, int channel) {
  const int kPairs = kPatchHeadSize / 4;
  const bool is_first = channel / kPairs % 2 == 0;
  const int partner = is_first ? channel + kPairs : channel - kPairs;
  precise float angle = float(channel < 2 * kPairs ? place.x : place.y) * Floats(args.frequencies).at[channel % kPairs];
  const vec2 pair = vec2(source.at[channel] * norm_weight.at[channel], source.at[partner] * norm_weight.at[partner]);
  return dot(pair, cos_and_sin(is_first ? -angle : angle));
}

void write_batch(int row, int patches) {
  if (row % kPageTokens == 0) Ints(args.cache.pages).at[row / kPageTokens] = row / kPageTokens;
  if (row != 0) return;
  const Denoising unused = Denoising(0ul, 0, 0, 0, 0, 0, 0, 0, 0, 0, 0, 0, 0);
  Segments(args.cache.segments).at[0] = Segment(kImage, 0, 0, 0, patches, 0, unused, 0, 0, 0, 0, 0, 0);
}

void main() {
  const ivec2 grid = grid_at(args.grid);
  const int row = int(gl_WorkGroupID.y);
  if (row >= grid.x * grid.y) return;
  if (gl_WorkGroupID.x == 0 && thread_index() == 0) write_batch(row, grid.x * grid.y);
  const int heads = args.cache.heads;
  const int part = int(gl_WorkGroupID.x) / heads;  // Query, key or value.
  const int head = int(gl_WorkGroupID.x) % heads;
  const int channel = 2 * thread_index();
  Floats source = Floats(row_at(args.qkv, 3 * heads * row + int(gl_WorkGroupID.x), 4 * kPatchHeadSize));

  vec2 values = channel < kPatchHeadSize ? vec2(source.at[channel], source.at[channel + 1]) : vec2(0);
  const float factor = inverse_rms(dot(values, values), kPatchHeadSize, args.epsilon);
  if (part < 2 && channel < kPatchHeadSize) {
    Floats norm_weight = Floats(part == 0 ? args.query_norm : args.key_norm);
    const ivec2 place = ivec2(row % grid.x, row / grid.x);
    values = vec2(turned(source, norm_weight, place, channel), turned(source, norm_weight, place, channel + 1));
  }
  const int entry = part == 0 ? row * heads + head : (row / kPageTokens * heads + head) * kPageTokens + row % kPageTokens;
  const Address target = part == 0 ? args.queries : part == 1 ? args.cache.keys : args.cache.values;
  Words(row_at(target, entry, 2 * args.cache.head_size)).at[thread_index()] = to_bf16(values * factor);
}
