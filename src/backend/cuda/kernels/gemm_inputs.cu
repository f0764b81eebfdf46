// Small kernels that prepare a GEMM's input, [tokens][columns], where the kernel before it could not do so itself.
//
//   pack_tokens   for fresco's own GEMMs; a warp takes a token
//   quantise      to FP8 with one scale for each token, for cuBLASLt; a block takes a token
//   geglu         between an MLP's two GEMMs, if cuBLASLt ran the first; a thread takes four channels
//
// Their data lies in L2, so all are bound by latency.
#include "backend/cuda/device/pack_tokens.cuh"
#include "backend/cuda/kernels/kernels.h"
#include "backend/cuda/launch/launch.cuh"

namespace fresco::cuda {
namespace {

constexpr int kPackWarps = 4;
constexpr int kPackThreads = kPackWarps * kWarpSize;
constexpr int kPackRunsInFlight = runs_per_lane(kTunedHidden);
constexpr int kQuantiseThreads = 512;
constexpr int kGegluThreads = 192;

__global__ void __launch_bounds__(kPackThreads)
    pack_tokens_kernel(const Bf16* in, int tokens, const PackedTokens to, int* work_counter) {
  await_inputs();
  const bool is_first_thread = block_x() + thread_index() == 0;
  if (work_counter != nullptr && is_first_thread) *work_counter = 0;
  const int token = block_x() * kPackWarps + warp_index();
  if (token < tokens) pack_token<kPackRunsInFlight>(in + area(token, to.columns), to, token);
}

__global__ void quantise_kernel(const Bf16* in, int columns, const Fp8Rows out) {
  await_inputs();
  const std::size_t first = area(block_x(), columns);
  float largest = 0;
#pragma unroll 4
  for (int column = 4 * thread_index(); column < columns; column += 4 * thread_count()) {
    largest = fmaxf(largest, abs_max(load4(in + first + column)));
  }
  const float scale = e4m3_scale(block_reduce(largest, Max{}));
  if (thread_index() == 0) out.scales[block_x()] = scale;
#pragma unroll 4
  for (int column = 4 * thread_index(); column < columns; column += 4 * thread_count()) {
    store4(out.codes + first + column, load4(in + first + column) * (1 / scale));
  }
}

/// The grid is [tokens][runs of channels].
__global__ void geglu_kernel(const float* gate_up, int width, Bf16* out) {
  await_inputs();
  const int channel = 4 * (block_y() * thread_count() + thread_index());
  if (channel >= width) return;
  const float4 gate = load4(gate_up + area(block_x(), 2 * width) + channel);
  const float4 up = load4(gate_up + area(block_x(), 2 * width) + width + channel);
  store4(out + area(block_x(), width) + channel,
         {geglu(gate.x, up.x), geglu(gate.y, up.y), geglu(gate.z, up.z), geglu(gate.w, up.w)});
}

}  // namespace

void pack_tokens(Queue& queue, const Bf16* in, int tokens, const PackedTokens& to, int* work_counter) {
  const dim3 blocks(ceil_div(tokens, kPackWarps));
  launch(queue, "gemm.pack_tokens", pack_tokens_kernel, {blocks, kPackThreads}, in, tokens, to, work_counter);
}

void quantise_to_fp8(Queue& queue, const Bf16* in, int rows, int columns, const Fp8Rows& out) {
  launch(queue, "gemm.quantise_fp8", quantise_kernel, {dim3(rows), kQuantiseThreads}, in, columns, out);
}

void apply_geglu(Queue& queue, const float* gate_up, int rows, int width, Bf16* out) {
  const dim3 blocks(rows, ceil_div(width / 4, kGegluThreads));
  launch(queue, "mlp.geglu", geglu_kernel, {blocks, kGegluThreads}, gate_up, width, out);
}

}  // namespace fresco::cuda
