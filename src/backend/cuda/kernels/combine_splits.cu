// The second half of split-KV attention (see launch/key_splits.h). It averages the splits' partial outputs,
// [rows][heads][splits][head size], by their shares of the softmax. The quantisation of the result to FP8 is fused.
//
// A block takes all heads of one row, because the FP8 scale is the row's. A thread takes four channels at a time. The
// partial outputs lie in L2, so the kernel is bound by latency, and loads several splits at once.
#include "backend/cuda/device/flash.cuh"
#include "backend/cuda/device/numbers.cuh"
#include "backend/cuda/kernels/kernels.h"
#include "backend/cuda/launch/launch.cuh"

namespace fresco::cuda {
namespace {

constexpr int kThreads = 1024;
constexpr int kBlockChannels = 4 * kThreads;

// With few splits in flight, a thread needs so few registers that two blocks share an SM.
constexpr int kFewInFlight = 2;
constexpr int kManyInFlight = 8;

/// Combines four channels. `at` is their offset in [rows][heads][head size].
template <int SplitsInFlight>
__device__ float4 combine(const Attention& op, const KeySplits& splits, std::size_t at) {
  const int log2_head_size = op.head_size == 256 ? 8 : 9;
  const auto head = static_cast<int>(at >> log2_head_size);
  const auto channel = static_cast<int>(at & (op.head_size - 1));
  float max_score = kNoScore;
  float denominator = 0;
  float4 sum{};
  for (int first = 0; first < splits.count; first += SplitsInFlight) {
    float2 softmax[SplitsInFlight];
    uint2 outputs[SplitsInFlight];
    float new_max = max_score;
#pragma unroll
    for (int i = 0; i < SplitsInFlight; ++i) {
      // Past the end, the last split is loaded again. It gets no share.
      const int result = head * splits.count + min(first + i, splits.count - 1);
      softmax[i] = splits.softmax[result];
      outputs[i] = *reinterpret_cast<const uint2*>(splits.outputs + area(result, op.head_size) + channel);
      new_max = fmaxf(new_max, softmax[i].x);
    }

    const float rescale = __expf(max_score - new_max);
    sum = sum * rescale;
    denominator *= rescale;
    max_score = new_max;
#pragma unroll
    for (int i = 0; i < SplitsInFlight; ++i) {
      const auto [split_max, split_denominator] = softmax[i];
      const float2 low = __half22float2(reinterpret_cast<const __half2&>(outputs[i].x));
      const float2 high = __half22float2(reinterpret_cast<const __half2&>(outputs[i].y));
      const float share = first + i < splits.count ? split_denominator * __expf(split_max - max_score) : 0;
      sum = sum + float4{low.x, low.y, high.x, high.y} * share;
      denominator += share;
    }
  }
  return sum * (1 / denominator);
}

template <int SplitsInFlight>
__global__ void __launch_bounds__(kThreads, SplitsInFlight == kFewInFlight ? 2 : 1)
    combine_splits_kernel(const Attention op, const KeySplits splits) {
  const bool is_padding = op.batch.rows[block_x()].segment == kPadding;
  await_inputs();
  if (is_padding) return;
  const std::size_t first = area(block_x(), op.heads * op.head_size) + 4 * thread_index();
  const std::size_t end = area(block_x() + 1, op.heads * op.head_size);
  const auto has_more = [&](std::size_t at) { return at + kBlockChannels < end; };

  // FP8 must wait for the row's scale. Until then a thread keeps its last channels in registers, and any others in
  // `op.out`.
  float4 last{};
  float largest = 0;
  for (std::size_t at = first; at < end; at += kBlockChannels) {
    last = combine<SplitsInFlight>(op, splits, at);
    largest = fmaxf(largest, abs_max(last));
    if (op.fp8_out.codes == nullptr || has_more(at)) store4(op.out + at, last);
  }
  if (op.fp8_out.codes == nullptr) return;

  const float scale = e4m3_scale(block_reduce(largest, Max{}));
  if (thread_index() == 0) op.fp8_out.scales[block_x()] = scale;
  for (std::size_t at = first; at < end; at += kBlockChannels) {
    store4(op.fp8_out.codes + at, (has_more(at) ? load4(op.out + at) : last) * (1 / scale));
  }
}

}  // namespace

void combine_splits(Queue& queue, const Attention& op, const KeySplits& splits) {
  const bool has_few = splits.count <= 2 * kFewInFlight;
  const auto kernel = has_few ? combine_splits_kernel<kFewInFlight> : combine_splits_kernel<kManyInFlight>;
  launch(queue, "attention.combine", kernel, {dim3(op.batch.shape.rows), kThreads}, op, splits);
}

}  // namespace fresco::cuda
