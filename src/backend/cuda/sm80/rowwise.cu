// Kernels with one block for each row and four channels for each thread. Their data lies in L2, so they are bound by
// latency: a row is read once, and stays in registers through all its norms.
#include "backend/cuda/sm80/device.cuh"
#include "backend/cuda/sm80/kernels.h"
#include "backend/rules.h"

namespace fresco::cuda::sm80 {
namespace {

__global__ void embed_kernel(const Embed op) {
  await_inputs();
  const int row = block_x();
  const int hidden = op.table.columns;
  const int channel = 4 * thread_index();
  if (op.batch.rows[row].segment == kPadding) return;
  const Segment& segment = op.batch.segments[op.batch.rows[row].segment];
  const int index = row - segment.first_row;
  if (segment.kind == SegmentKind::image) {
    store4(op.out + area(row, hidden) + channel,
           load4(op.soft_tokens + area(segment.first_soft_token + index, hidden) + channel));
    return;
  }
  const Token token = input_token(op.batch, op.slots, segment, index);
  store4(op.out + area(row, hidden) + channel, load4(op.table.row(token) + channel) * op.scale);
  if (segment.kind != SegmentKind::canvas) return;
  const float* kept = op.soft_state + area(segment.slot * op.slots.length + index, hidden) + channel;
  store4(op.soft_out + area(row, hidden) + channel, segment.denoising.step == 0 ? float4{} : load4(kept));
}

__global__ void __launch_bounds__(1024) add_norm_kernel(const AddNorm op) {
  await_inputs();
  const int channel = 4 * thread_index();
  const std::size_t at = area(block_x(), op.width) + channel;
  const bool inside = channel < op.width;  // the last warp may reach past the row, and then adds zeros
  const auto load_if = [&](const float* values, std::size_t offset) {
    return inside && values != nullptr ? load4(values + offset) : float4{};
  };
  const auto norm = [&](float4 x) { return x * norm_factor(across_block(squares(x), Sum{}), op.width, op.epsilon); };

  // All loads are issued before the first barrier.
  float4 residual = load_if(op.residual, at);
  const float4 branch = load_if(op.branch.values, at);
  const float4 branch_gain = load_if(op.branch.gain, channel);
  const float4 mixture_gain = load_if(op.mixture.gain, channel);
  const float4 update_gain = load_if(op.update_gain, channel);
  const float4 output_gains[] = {load_if(op.outputs[0].gain, channel), load_if(op.outputs[1].gain, channel),
                                 load_if(op.outputs[2].gain, channel)};

  float4 mixture{};
#pragma unroll 8
  for (int k = 0; k < (inside ? op.mixture.top_k : 0); ++k) {
    const int choice = block_x() * op.mixture.top_k + k;
    mixture =
        mixture + load4(op.mixture.results + area(choice, op.width) + channel) * op.mixture.choices[choice].weight;
  }

  float4 update = (op.branch.gain != nullptr ? norm(branch) * branch_gain : branch) +
                  (op.mixture.gain != nullptr ? norm(mixture) * mixture_gain : mixture);
  if (op.update_gain != nullptr) update = norm(update) * update_gain;
  residual = (residual + update) * (block_x() < op.canvas_rows ? op.canvas_scale : op.prompt_scale);
  if (op.renormalise) residual = norm(residual);

  const float4 normed = norm(residual);
  if (!inside) return;
  store4(op.residual + at, residual);
#pragma unroll
  for (int i = 0; i < 3; ++i) {
    if (op.outputs[i].values != nullptr) store4(op.outputs[i].values + at, normed * output_gains[i]);
  }
}

__global__ void apply_gate_kernel(const float* gate_up, int width, Bf16* out) {
  await_inputs();
  const int channel = 4 * (block_y() * thread_count() + thread_index());
  if (channel >= width) return;
  const float4 gate = load4(gate_up + area(block_x(), 2 * width) + channel);
  const float4 up = load4(gate_up + area(block_x(), 2 * width) + width + channel);
  store4(out + area(block_x(), width) + channel,
         {gated(gate.x, up.x), gated(gate.y, up.y), gated(gate.z, up.z), gated(gate.w, up.w)});
}

__global__ void quantise_kernel(const Bf16* in, int columns, std::uint8_t* codes, float* scales) {
  await_inputs();
  const std::size_t row = area(block_x(), columns);
  float top = 0;
#pragma unroll 4
  for (int at = 4 * thread_index(); at < columns; at += 4 * thread_count())
    top = fmaxf(top, peak(load4(in + row + at)));
  const float scale = e4m3_scale(across_block(top, Max{}));
  if (thread_index() == 0) scales[block_x()] = scale;
#pragma unroll 4
  for (int at = 4 * thread_index(); at < columns; at += 4 * thread_count()) {
    *reinterpret_cast<std::uint32_t*>(codes + row + at) = pack_e4m3(load4(in + row + at) * (1 / scale));
  }
}

}  // namespace

void quantise_rows(Queue& queue, const Bf16* in, int rows, int columns, std::uint8_t* codes, float* scales) {
  launch(queue, "quantise", quantise_kernel, {dim3(rows), 512}, in, columns, codes, scales);
}

void embed(Queue& queue, const Embed& op) {
  launch(queue, "embed", embed_kernel, {dim3(op.batch.shape.rows), op.table.columns / 4}, op);
}

void add_norm(Queue& queue, const AddNorm& op) {
  launch(queue, "add_norm", add_norm_kernel, {dim3(op.rows), round_up(op.width / 4, kWarpSize)}, op);
}

void apply_gate(Queue& queue, const float* gate_up, int rows, int width, Bf16* out) {
  constexpr int kThreads = 192;
  launch(queue, "mlp.gate", apply_gate_kernel, {dim3(rows, ceil_div(width / 4, kThreads)), kThreads}, gate_up, width,
         out);
}

}  // namespace fresco::cuda::sm80
