// What comes between the QKV projection and attention. The kernel fuses the RMSNorm of each head, RoPE for queries and
// keys, and the write of keys and values to the paged KV cache. It reads [rows][query, key and value heads][head size].
//
// A block takes one row, so that the sines and cosines of its position are computed once. RoPE pairs channel `i` with
// `i + head size / 2`, and a lane holds eight such pairs, so a head takes half a warp or a whole one. A canvas is bound
// by latency, so the kernel computes the sines before it waits for its inputs, and loads several heads at once.
#include "backend/cuda/device/async_copy.cuh"
#include "backend/cuda/device/numbers.cuh"
#include "backend/cuda/device/reduce.cuh"
#include "backend/cuda/kernels/kernels.h"
#include "backend/cuda/launch/attention_plan.h"
#include "backend/cuda/launch/launch.cuh"

namespace fresco::cuda {
namespace {

constexpr int kThreads = 256;

template <int HeadSize>
struct Tables {
  alignas(kChunkBytes) float cosines[HeadSize / 2];
  alignas(kChunkBytes) float sines[HeadSize / 2];
  alignas(kChunkBytes) float norm_weights[2][HeadSize];  ///< For queries, and for keys.
};

template <int HeadSize>
__global__ void __launch_bounds__(kThreads, 4) rope_kernel(const __grid_constant__ Attention op, Bf16* queries) {
  constexpr int kHalf = HeadSize / 2;
  constexpr int kHeadLanes = kHalf / kChunkBf16;
  constexpr int kBlockHeads = kThreads / kHeadLanes;
  constexpr int kHeadsInFlight = HeadSize == 256 ? 2 : 3;  // These cover the released model's 32 and 20 heads.
  __shared__ Tables<HeadSize> tables;

  let_next_kernel_start();  // Attention takes longer to find its tile than this kernel takes in all.
  const int row = block_x();
  if (op.batch.rows[row].segment == kPadding) return await_inputs();
  const Segment& segment = op.batch.segments[op.batch.rows[row].segment];
  const int position = segment.position + row - segment.first_row;
  const std::size_t first_in_cache = op.cache_offset(segment, position, 0);
#pragma unroll
  for (int first = 0; first < HeadSize; first += kThreads) {
    copy_word_async(&tables.norm_weights[0][first + thread_index()], op.query_norm + first + thread_index());
    copy_word_async(&tables.norm_weights[1][first + thread_index()], op.key_norm + first + thread_index());
  }
  if (const int i = thread_index(); i < kHalf) {
    sincosf(static_cast<float>(position) * op.frequencies[i], &tables.sines[i], &tables.cosines[i]);
  }
  await_thread_copies();
  __syncthreads();
  await_inputs();
  if (op.out.is_fp8() && thread_index() == 0) op.out.fp8_scales[row] = kAttendedFp8Scale;

  // `head` counts the query heads, then the key heads, then the value heads.
  const int first_value_head = op.heads + op.kv_heads;
  const int heads = first_value_head + op.kv_heads;
  const int channel = thread_index() % kHeadLanes * kChunkBf16;
  const auto cache_offset = [&](int kv_head) { return first_in_cache + area(kv_head * kPageTokens, HeadSize); };
  const auto finish_head = [&](int head, Float8 x, Float8 y) {
    const float normaliser =
        inverse_rms(warp_reduce<kHeadLanes>(x.squares() + y.squares(), Sum{}), HeadSize, op.epsilon);
    if (head >= heads) return;
    Bf16* out = op.values + cache_offset(head - first_value_head);
    x = x * normaliser;
    y = y * normaliser;
    // Values have neither a norm weight nor RoPE.
    if (head < first_value_head) {
      const bool is_query = head < op.heads;
      out = is_query ? queries + area(row * op.heads + head, HeadSize) : op.keys + cache_offset(head - op.heads);
      const Float8 weighted_x = x * load8(&tables.norm_weights[is_query ? 0 : 1][channel]);
      const Float8 weighted_y = y * load8(&tables.norm_weights[is_query ? 0 : 1][kHalf + channel]);
      x = weighted_x * load8(tables.cosines + channel) - weighted_y * load8(tables.sines + channel);
      y = weighted_y * load8(tables.cosines + channel) + weighted_x * load8(tables.sines + channel);
    }
    store8(out + channel, x);
    store8(out + kHalf + channel, y);
  };

  for (int first = 0; first < heads; first += kHeadsInFlight * kBlockHeads) {
    const auto own_head = [&](int i) { return first + i * kBlockHeads + thread_index() / kHeadLanes; };
    uint4 halves[kHeadsInFlight][2]{};
#pragma unroll
    for (int i = 0; i < kHeadsInFlight; ++i) {
      // A layer without a value projection makes its values from its keys.
      const int source = own_head(i) >= first_value_head && !op.has_values ? own_head(i) - op.kv_heads : own_head(i);
      const auto* from =
          reinterpret_cast<const uint4*>(op.qkv + area(row, op.qkv_width()) + source * HeadSize + channel);
      if (own_head(i) >= heads) continue;
      halves[i][0] = __ldcs(from);
      halves[i][1] = __ldcs(from + kHeadLanes);
    }
#pragma unroll
    for (int i = 0; i < kHeadsInFlight; ++i)
      finish_head(own_head(i), Float8::of_bf16(halves[i][0]), Float8::of_bf16(halves[i][1]));
  }
}

}  // namespace

void rope_and_cache(Queue& queue, const Attention& op, Bf16* queries) {
  const auto kernel = op.head_size == 256 ? rope_kernel<256> : rope_kernel<512>;
  launch(queue, "attention.rope", kernel, {dim3(op.batch.shape.rows), kThreads}, op, queries);
}

}  // namespace fresco::cuda
