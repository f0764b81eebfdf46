// What comes before attention: the norm of each head, the rotation, and the cache write. One block takes a row, so that
// its sines are computed once; one warp takes a head.
#include "backend/cuda/device/threads.cuh"
#include "backend/cuda/kernels/kernels.h"

namespace fresco::cuda::sm80 {
namespace {

constexpr int kWarps = 16;
constexpr int kWarpChannels = 4 * kWarpSize;

template <int HeadSize>
__global__ void __launch_bounds__(kWarps* kWarpSize) rotate_kernel(const Attention op) {
  constexpr int kHalf = HeadSize / 2;
  constexpr int kParts = HeadSize / kWarpChannels;
  static_assert(HeadSize <= kWarps * kWarpSize, "a thread takes a channel of the gains");
  alignas(16) __shared__ float cosines[kHalf];
  alignas(16) __shared__ float sines[kHalf];
  alignas(16) __shared__ float gains[2][HeadSize];

  const int row = block_x();
  if (op.batch.rows[row].segment == kPadding) return await_inputs();
  const Segment& segment = op.batch.segments[op.batch.rows[row].segment];
  const int position = segment.position + row - segment.first_row;
  const std::size_t first_in_cache = op.cache_offset(segment, position, 0);
  if (const int i = thread_index(); i < HeadSize) {
    gains[0][i] = op.query_norm[i];
    gains[1][i] = op.key_norm[i];
    if (i < kHalf) sincosf(static_cast<float>(position) * op.frequencies[i], &sines[i], &cosines[i]);
  }
  __syncthreads();
  await_inputs();

  const int first_value = op.heads + op.kv_heads;
  const int channel = 4 * lane_index();
  const auto in_cache = [&](int head) { return first_in_cache + area(head * kPageTokens, HeadSize); };
  const auto load = [&](int head) {
    const int source = head >= first_value && !op.has_values ? head - op.kv_heads : head;
    std::array<float4, kParts> parts{};
#pragma unroll
    for (int part = 0; part < kParts; ++part) {
      if (head < first_value + op.kv_heads)
        parts[part] =
            load4(op.qkv + area(row, op.qkv_width()) + area(source, HeadSize) + area(part, kWarpChannels) + channel);
    }
    return parts;
  };
  auto next = load(warp_index());
  for (int head = warp_index(); head < first_value + op.kv_heads; head += kWarps) {
    const auto parts = next;
    next = load(head + kWarps);
    float sum = 0;
#pragma unroll
    for (const float4& part : parts) sum += squares(part);
    const float factor = norm_factor(across_lanes(sum, Sum{}), HeadSize, op.epsilon);

    if (head >= first_value) {
      Bf16* out = op.values + in_cache(head - first_value) + channel;
#pragma unroll
      for (int part = 0; part < kParts; ++part) store4(out + area(part, kWarpChannels), parts[part] * factor);
      continue;
    }
    const bool is_query = head < op.heads;
    const float* gain = gains[is_query ? 0 : 1];
    Bf16* out = is_query ? op.out + area(row * op.heads + head, HeadSize) : op.keys + in_cache(head - op.heads);
#pragma unroll
    for (int part = 0; part < kParts / 2; ++part) {
      const int i = part * kWarpChannels + channel;
      const float4 x = parts[part] * factor * load4(gain + i);
      const float4 y = parts[part + kParts / 2] * factor * load4(gain + kHalf + i);
      store4(out + i, x * load4(cosines + i) - y * load4(sines + i));
      store4(out + kHalf + i, y * load4(cosines + i) + x * load4(sines + i));
    }
  }
}

}  // namespace

void rotate_and_cache(Queue& queue, const Attention& op) {
  launch(queue, "attention.rotate", op.head_size == 256 ? rotate_kernel<256> : rotate_kernel<512>,
         {dim3(op.batch.shape.rows), kWarps * kWarpSize}, op);
}

}  // namespace fresco::cuda::sm80
