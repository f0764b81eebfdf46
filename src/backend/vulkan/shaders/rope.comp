#version 460
// The start of `Attention`: each head's RMSNorm and RoPE, and the writes to the KV cache. A workgroup takes one head (x)
// of one row (y). It has a thread for every four channels: two in each half of the head.
#include "common.glsl"
#include "batch.glsl"
#include "reduce.glsl"

ARGUMENTS(RopeArguments);

void main() {
  const CacheArguments cache = args.cache;
  const int row = int(gl_WorkGroupID.y);
  const int segment_index = Rows(args.rows).at[row].segment;
  if (segment_index == kPadding) return;
  const int head = int(gl_WorkGroupID.x);
  const bool is_query = head < cache.heads;
  const bool is_value = head >= cache.heads + cache.kv_heads;
  const int head_bytes = 2 * cache.head_size;
  const int row_heads = cache.heads + (1 + args.has_values) * cache.kv_heads;
  const int source_head = is_value && args.has_values == 0 ? head - cache.kv_heads : head;

  const int pair = thread_index();
  ConstantWords source = ConstantWords(row_at(args.qkv, row * row_heads + source_head, head_bytes));
  vec2 first = from_bf16(source.at[pair]);
  vec2 second = from_bf16(source.at[kThreads + pair]);
  const Segment segment = Segments(args.cache.segments).at[segment_index];
  const int position = segment.position + row - segment.first_row;
  const float factor = inverse_rms(dot(first, first) + dot(second, second), cache.head_size, args.epsilon);
  first *= factor;
  second *= factor;
  if (!is_value) {
    Vec2s norm_weight = Vec2s(is_query ? args.query_norm : args.key_norm);
    first *= norm_weight.at[pair];
    second *= norm_weight.at[kThreads + pair];
    precise vec2 angles = float(position) * Vec2s(args.frequencies).at[pair];
    const mat2 turns = transpose(mat2(cos_and_sin(angles.x), cos_and_sin(angles.y)));
    const vec2 turned = first * turns[0] - second * turns[1];
    second = second * turns[0] + first * turns[1];
    first = turned;
  }

  Address target = row_at(args.queries, row * cache.heads + head, head_bytes);
  if (!is_query) {
    const int entry = cache_entry(cache, segment, position, (head - cache.heads) % cache.kv_heads);
    target = row_at(is_value ? cache.values : cache.keys, entry, head_bytes);
  }
  Words(target).at[pair] = to_bf16(first);
  Words(target).at[kThreads + pair] = to_bf16(second);
}
