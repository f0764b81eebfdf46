// What comes between the QKV projection and attention. The kernel fuses the RMSNorm of each head, RoPE for queries and
// keys, and the write of keys and values to the paged KV cache. It reads [rows][query, key and value heads][head size]
// in float32, and writes bf16.
//
// A block takes one row, so that the sines and cosines of its position are computed once. A warp takes one head at a
// time. RoPE pairs channel `i` with `i + head size / 2`, and one lane holds both. The kernel is bound by latency, so it
// computes the sines before it waits for its inputs, and loads each head while it works on the one before.
#include "backend/cuda/device/numbers.cuh"
#include "backend/cuda/device/reduce.cuh"
#include "backend/cuda/kernels/kernels.h"
#include "backend/cuda/launch/launch.cuh"

namespace fresco::cuda {
namespace {

constexpr int kWarps = 16;
constexpr int kThreads = kWarps * kWarpSize;
/// A warp loads a head in parts of this many channels.
constexpr int kPartChannels = 4 * kWarpSize;

template <int HeadSize>
__global__ void __launch_bounds__(kThreads) rope_kernel(const Attention op) {
  constexpr int kHalf = HeadSize / 2;
  constexpr int kParts = HeadSize / kPartChannels;
  static_assert(HeadSize <= kThreads, "Each thread loads one channel of the norm weights.");
  static_assert(kParts % 2 == 0, "Both channels of a pair lie in one lane.");
  alignas(16) __shared__ float cosines[kHalf];
  alignas(16) __shared__ float sines[kHalf];
  alignas(16) __shared__ float norm_weights[2][HeadSize];  // For queries, and for keys.
  static_assert(sizeof cosines + sizeof sines + sizeof norm_weights <= kStaticSharedBytes);

  const int row = block_x();
  if (op.batch.rows[row].segment == kPadding) return await_inputs();
  const Segment& segment = op.batch.segments[op.batch.rows[row].segment];
  const int position = segment.position + row - segment.first_row;
  const std::size_t first_in_cache = op.cache_offset(segment, position, 0);
  if (const int i = thread_index(); i < HeadSize) {
    norm_weights[0][i] = op.query_norm[i];
    norm_weights[1][i] = op.key_norm[i];
    if (i < kHalf) sincosf(static_cast<float>(position) * op.frequencies[i], &sines[i], &cosines[i]);
  }
  __syncthreads();
  await_inputs();

  // `head` counts the query heads, then the key heads, then the value heads.
  const int first_value_head = op.heads + op.kv_heads;
  const int channel = 4 * lane_index();
  const auto cache_offset = [&](int kv_head) { return first_in_cache + area(kv_head * kPageTokens, HeadSize); };
  const auto load_head = [&](int head) {
    // A layer without a value projection makes its values from its keys.
    const int source = head >= first_value_head && !op.has_values ? head - op.kv_heads : head;
    std::array<float4, kParts> parts{};
#pragma unroll
    for (int part = 0; part < kParts; ++part) {
      if (head >= first_value_head + op.kv_heads) continue;
      const float* from = op.qkv + area(row, op.qkv_width()) + area(source, HeadSize);
      parts[part] = load4(from + area(part, kPartChannels) + channel);
    }
    return parts;
  };

  auto next_parts = load_head(warp_index());
  for (int head = warp_index(); head < first_value_head + op.kv_heads; head += kWarps) {
    const auto parts = next_parts;
    next_parts = load_head(head + kWarps);
    float squares = 0;
#pragma unroll
    for (const float4& part : parts) squares += sum_of_squares(part);
    const float normaliser = inverse_rms(warp_reduce(squares, Sum{}), HeadSize, op.epsilon);

    // Values have neither a norm weight nor RoPE.
    if (head >= first_value_head) {
      Bf16* out = op.values + cache_offset(head - first_value_head) + channel;
#pragma unroll
      for (int part = 0; part < kParts; ++part) store4(out + area(part, kPartChannels), parts[part] * normaliser);
      continue;
    }

    const bool is_query = head < op.heads;
    const float* norm_weight = norm_weights[is_query ? 0 : 1];
    Bf16* out = is_query ? op.out + area(row * op.heads + head, HeadSize) : op.keys + cache_offset(head - op.heads);
#pragma unroll
    for (int part = 0; part < kParts / 2; ++part) {
      const int i = part * kPartChannels + channel;
      const float4 x = parts[part] * normaliser * load4(norm_weight + i);
      const float4 y = parts[part + kParts / 2] * normaliser * load4(norm_weight + kHalf + i);
      store4(out + i, x * load4(cosines + i) - y * load4(sines + i));
      store4(out + kHalf + i, y * load4(cosines + i) + x * load4(sines + i));
    }
  }
}

}  // namespace

void rope_and_cache(Queue& queue, const Attention& op) {
  const auto kernel = op.head_size == 256 ? rope_kernel<256> : rope_kernel<512>;
  launch(queue, "attention.rope", kernel, {dim3(op.batch.shape.rows), kThreads}, op);
}

}  // namespace fresco::cuda
