// Kernels with one block for each row and four or eight channels for each thread. Their data lies in L2, so they are
// bound by latency: a row is read once, and stays in registers through all its norms.
#include <algorithm>

#include "backend/cuda/device/mma.cuh"
#include "backend/cuda/device/threads.cuh"
#include "backend/cuda/kernels/kernels.h"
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

/// Two results at the price of one barrier. Each `Round` of a kernel has its own memory.
template <int Round, class Combine>
__device__ float2 both_across_block(float sum, float other, Combine combine) {
  __shared__ float2 partials[kWarpSize];
  const float2 own{across_lanes(sum, Sum{}), across_lanes(other, combine)};
  if (lane_index() == 0) partials[warp_index()] = own;
  __syncthreads();
  const float2 each = lane_index() < thread_count() / kWarpSize ? partials[lane_index()] : float2{};
  return {across_lanes(each.x, Sum{}), across_lanes(each.y, combine)};
}

constexpr int kNormThreads = 512;
constexpr int kParts = kMaxHidden / 4 / kNormThreads;

/// A thread's channels of one row. Past the row's end they are zeros.
struct Channels {
  float4 parts[kParts];

  static __device__ int first(int part) { return 4 * (part * thread_count() + thread_index()); }

  template <class Part>
  static __device__ Channels of(Part part) {
    Channels result;
#pragma unroll
    for (int i = 0; i < kParts; ++i) result.parts[i] = part(i);
    return result;
  }
  static __device__ Channels load(const float* matrix, int row, int width) {
    return of([&](int i) {
      return matrix != nullptr && first(i) < width ? load4(matrix + area(row, width) + first(i)) : float4{};
    });
  }
  template <class T>
  __device__ void store(T* matrix, int width) const {
#pragma unroll
    for (int i = 0; i < kParts; ++i) {
      if (matrix != nullptr && first(i) < width) store4(matrix + area(block_x(), width) + first(i), parts[i]);
    }
  }

  __device__ Channels operator+(const Channels& other) const {
    return of([&](int i) { return parts[i] + other.parts[i]; });
  }
  __device__ Channels operator*(const Channels& other) const {
    return of([&](int i) { return parts[i] * other.parts[i]; });
  }
  __device__ Channels operator*(float factor) const {
    return of([&](int i) { return parts[i] * factor; });
  }
  [[nodiscard]] __device__ float squares() const { return cuda::squares(parts[0]) + cuda::squares(parts[1]); }
  [[nodiscard]] __device__ float peak() const { return fmaxf(cuda::peak(parts[0]), cuda::peak(parts[1])); }
  static_assert(kParts == 2);
};

__device__ Channels mix(const AddRmsNorm::Mixture& mixture, int width) {
  constexpr int kAtOnce = 8;
  Channels sum{};
  for (int first = 0; first < mixture.top_k; first += kAtOnce) {
    uint2 results[kAtOnce][kParts]{};
    const int choice = block_x() * mixture.top_k + first;
    const float weight = first + lane_index() < mixture.top_k ? mixture.choices[choice + lane_index()].weight : 0;
#pragma unroll
    for (int i = 0; i < kAtOnce * kParts; ++i) {
      if (first + i / kParts < mixture.top_k && Channels::first(i % kParts) < width)
        results[i / kParts][i % kParts] = *reinterpret_cast<const uint2*>(
            mixture.results + area(choice + i / kParts, width) + Channels::first(i % kParts));
    }
#pragma unroll
    for (int k = 0; k < kAtOnce; ++k)
      sum = sum + Channels::of([&](int i) { return widen(results[k][i]); }) * __shfl_sync(kAllLanes, weight, k);
  }
  return sum;
}

/// The vectors that a row is multiplied by, in the order of their use.
__host__ __device__ std::array<const float*, 7> gains_of(const AddRmsNorm& op) {
  return {op.branch.channel_scales,  op.branch.norm_weight,     op.mixture.norm_weight,   op.update_norm,
          op.outputs[0].norm_weight, op.outputs[1].norm_weight, op.outputs[2].norm_weight};
}

/// Each thread's channels of them travel to shared memory beside its row, so that no later norm waits for a load.
class Gains {
 public:
  __device__ explicit Gains(const AddRmsNorm& op) : width_(op.width) {
    extern __shared__ uint4 memory[];
    next_ = reinterpret_cast<float*>(memory);
    float* to = next_;
#pragma unroll
    for (const float* values : gains_of(op)) {
      if (values == nullptr) continue;
#pragma unroll
      for (int i = 0; i < kParts; ++i) {
        if (Channels::first(i) < width_)
          copy_async_shared_by_blocks(to + Channels::first(i), values + Channels::first(i));
      }
      to += width_;
    }
  }

  /// The next one that is not null.
  __device__ Channels take() {
    await_own_copies();
    next_ += width_;
    return Channels::load(next_ - width_, 0, width_);
  }

 private:
  float* next_;
  int width_;
};

__global__ void __maxnreg__(88) add_norm_kernel(const AddRmsNorm op) {
  const auto factor = [&](float squares) { return norm_factor(squares, op.width, op.epsilon); };
  Gains gains(op);
  await_inputs();
  Channels residual = Channels::load(op.residual, block_x(), op.width);
  Channels update = Channels::load(op.branch.values, block_x(), op.width);
  Channels mixture = mix(op.mixture, op.width);

  if (op.branch.channel_scales != nullptr) update = update * op.branch.row_scales[block_x()] * gains.take();
  const float2 branches = both_across_block<0>(update.squares(), mixture.squares(), Sum{});
  if (op.branch.norm_weight != nullptr) update = update * factor(branches.x) * gains.take();
  if (op.mixture.norm_weight != nullptr) mixture = mixture * factor(branches.y) * gains.take();
  update = update + mixture;
  if (op.update_norm != nullptr)
    update = update * factor(both_across_block<1>(update.squares(), 0, Sum{}).x) * gains.take();
  residual = (residual + update) * (block_x() < op.canvas_rows ? op.canvas_scale : op.prompt_scale);
  if (op.renormalise) residual = residual * factor(both_across_block<2>(residual.squares(), 0, Sum{}).x);
  residual.store(op.residual, op.width);
  if (op.outputs[0].norm_weight == nullptr) return;

  const Channels first = residual * gains.take();
  const auto [squares, top] = both_across_block<3>(residual.squares(), first.peak(), Max{});
  if (op.fp8_out.codes != nullptr) {
    (first * (1 / e4m3_scale(top))).store(op.fp8_out.codes, op.width);
    if (thread_index() == 0) op.fp8_out.scales[block_x()] = e4m3_scale(top) * factor(squares);
  } else {
    (first * factor(squares)).store(op.outputs[0].values, op.width);
  }
#pragma unroll
  for (int i = 1; i < 3; ++i) {
    if (op.outputs[i].norm_weight != nullptr)
      (residual * factor(squares) * gains.take()).store(op.outputs[i].values, op.width);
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

__global__ void quantise_kernel(const Bf16* in, int columns, const Fp8Rows out) {
  await_inputs();
  const std::size_t row = area(block_x(), columns);
  float top = 0;
#pragma unroll 4
  for (int at = 4 * thread_index(); at < columns; at += 4 * thread_count())
    top = fmaxf(top, peak(load4(in + row + at)));
  const float scale = e4m3_scale(across_block(top, Max{}));
  if (thread_index() == 0) out.scales[block_x()] = scale;
#pragma unroll 4
  for (int at = 4 * thread_index(); at < columns; at += 4 * thread_count()) {
    store4(out.codes + row + at, load4(in + row + at) * (1 / scale));
  }
}

}  // namespace

void quantise_rows(Queue& queue, const Bf16* in, int rows, int columns, const Fp8Rows& out) {
  launch(queue, "quantise", quantise_kernel, {dim3(rows), 512}, in, columns, out);
}

void embed(Queue& queue, const Embed& op) {
  launch(queue, "embed", embed_kernel, {dim3(op.batch.shape.rows), op.table.columns / 4}, op);
}

void add_rms_norm(Queue& queue, const AddRmsNorm& op) {
  const auto gains =
      static_cast<int>(std::ranges::count_if(gains_of(op), [](const float* values) { return values != nullptr; }));
  launch(queue, "add_norm", add_norm_kernel,
         {dim3(op.rows), round_up(ceil_div(op.width, 4 * kParts), kWarpSize), gains * op.width * int{sizeof(float)}},
         op);
}

void apply_gate(Queue& queue, const float* gate_up, int rows, int width, Bf16* out) {
  constexpr int kThreads = 192;
  launch(queue, "mlp.gate", apply_gate_kernel, {dim3(rows, ceil_div(width / 4, kThreads)), kThreads}, gate_up, width,
         out);
}

}  // namespace fresco::cuda::sm80
