// Everything that happens to the residual stream, [rows][width], between two GEMMs. `AddRmsNorm` gives the formula.
//
// The kernel fuses the weighted sum of the MoE's outputs, the RMSNorms of the branches, the residual add, the RMSNorms
// of up to three outputs, and their quantisation to FP8.
//
// A block takes one row, and a thread eight channels. A canvas lies in L2 and is bound by latency, and a prefill is
// bound by memory. The kernel reads the row once and keeps it in registers, and it copies the norm weights to shared
// memory before it waits for its inputs.
#include <algorithm>

#include "backend/cuda/device/async_copy.cuh"
#include "backend/cuda/device/numbers.cuh"
#include "backend/cuda/device/reduce.cuh"
#include "backend/cuda/kernels/kernels.h"
#include "backend/cuda/launch/budgets.h"
#include "backend/cuda/launch/launch.cuh"

namespace fresco::cuda {
namespace {

constexpr int kMaxOutputs = std::tuple_size_v<decltype(AddRmsNorm::outputs)>;

constexpr int threads_for(int width) { return round_up(width / kChunkBf16, kWarpSize); }

constexpr int kRegisters = 56;
static_assert(threads_for(kMaxHidden) == kNormBudget.threads);
static_assert(kRegisters <= register_budget(kNormBudget.threads));
static_assert(kRegisters <= register_budget(threads_for(kTunedHidden), 3), "Three rows run at once on each SM.");

/// The block-wide reductions. Each has shared memory of its own, so it needs no barrier against the one before.
enum class Reduction : std::uint8_t { branches, update, residual, outputs };

/// Sums the first `Sums` values over the block, and finds the largest of each other one, at the price of one barrier.
template <Reduction Which, int Sums, std::size_t Count>
__device__ std::array<float, Count> block_reduce_all(std::array<float, Count> values) {
  constexpr int kMaxWarps = threads_for(kMaxHidden) / kWarpSize;
  __shared__ float partials[Count][kMaxWarps];
#pragma unroll
  for (int i = 0; i < Count; ++i) {
    const float own = i < Sums ? warp_reduce(values[i], Sum{}) : warp_max_magnitude(values[i]);
    if (lane_index() == 0) partials[i][warp_index()] = own;
  }
  __syncthreads();
  const int warp = lane_index() % kMaxWarps;
#pragma unroll
  for (int i = 0; i < Count; ++i) {
    const float partial = warp < warp_count() ? partials[i][warp] : 0;
    values[i] = i < Sums ? warp_reduce<kMaxWarps>(partial, Sum{}) : warp_max_magnitude(partial);
  }
  return values;
}

template <Reduction Which>
__device__ float block_sum(float addend) {
  return block_reduce_all<Which, 1>(std::array{addend})[0];
}

__device__ int own_channel() { return kChunkBf16 * thread_index(); }

/// The thread's channels of one row. Past the row's end, and for a null matrix, they are zeros.
template <class T>
__device__ Float8 load_channels(const T* matrix, int row, int width) {
  return matrix != nullptr && own_channel() < width ? load8(matrix + area(row, width) + own_channel()) : Float8{};
}

/// Sums the outputs of the row's experts by their routing weights.
__device__ Float8 combine_experts(const AddRmsNorm::Mixture& mixture, int width) {
  constexpr int kExpertsInFlight = 8;
  Float8 sum{};
  for (int first = 0; first < mixture.top_k; first += kExpertsInFlight) {
    const int choice = block_x() * mixture.top_k + first;
    // Lane `k` loads the weight of choice `k`.
    const float weight = first + lane_index() < mixture.top_k ? mixture.choices[choice + lane_index()].weight : 0;
    uint4 outputs[kExpertsInFlight]{};
#pragma unroll
    for (int k = 0; k < kExpertsInFlight; ++k) {
      const auto* from = reinterpret_cast<const uint4*>(mixture.results + area(choice + k, width) + own_channel());
      if (first + k < mixture.top_k && own_channel() < width) outputs[k] = __ldcs(from);
    }
#pragma unroll
    for (int k = 0; k < kExpertsInFlight; ++k)
      sum = sum + Float8::of_bf16(outputs[k]) * __shfl_sync(kAllLanes, weight, k);
  }
  return sum;
}

/// In the order in which the kernel uses them.
__host__ __device__ std::array<const float*, 3 + kMaxOutputs> norm_weights_of(const AddRmsNorm& op) {
  return {op.branch.norm_weight,     op.mixture.norm_weight,    op.update_norm,
          op.outputs[0].norm_weight, op.outputs[1].norm_weight, op.outputs[2].norm_weight};
}
static_assert((3 + kMaxOutputs) * kMaxHidden * sizeof(float) <= kPortableSharedBytes);

/// The norm weights that are not null, in shared memory. Each thread copies just the channels that it reads, so no
/// barrier is needed.
class NormWeights {
 public:
  __device__ explicit NormWeights(const AddRmsNorm& op) {
    extern __shared__ uint4 memory[];
    next_ = reinterpret_cast<float4*>(memory) + thread_index();
    float4* to = next_;
    // A thread past the row's end has only zeros to multiply.
    const int channel = min(own_channel(), op.width - kChunkBf16);
#pragma unroll
    for (const float* from : norm_weights_of(op)) {
      if (from == nullptr) continue;
      copy_async_cached(to, from + channel);
      copy_async_cached(to + thread_count(), from + channel + 4);
      to += 2 * thread_count();
    }
  }

  __device__ Float8 next() {
    await_thread_copies();
    const Float8 weights{next_[0], next_[thread_count()]};
    next_ += 2 * thread_count();
    return weights;
  }

 private:
  float4* next_;
};

/// `weighted` is the residual times the norm weight, and `largest` the row's largest such magnitude. For FP8 the
/// normaliser joins the row's scale, so one reduction can find both.
__device__ void store_output(const GemmInput& to, int width, const Float8& weighted, float normaliser, float largest) {
  const std::size_t at = area(block_x(), width) + own_channel();
  if (!to.is_fp8()) return store8(to.values + at, weighted * normaliser);
  const float scale = e4m3_scale(largest);
  store8(to.fp8_codes() + at, weighted * fast_reciprocal(scale));
  if (thread_index() == 0) to.fp8_scales[block_x()] = scale * normaliser;
}

/// An SM has only a few warps, and each instruction that they skip shows. So the parameters bound what `op` has.
template <bool HasMixture, int Outputs>
__global__ void __maxnreg__(kRegisters) add_rms_norm_kernel(const __grid_constant__ AddRmsNorm op) {
  const float per_channel = fast_reciprocal(static_cast<float>(op.width));
  const auto normaliser = [&](float squares) { return rsqrtf(fmaf(squares, per_channel, op.epsilon)); };
  const int row = block_x();
  NormWeights weights(op);
  await_inputs();
  Float8 residual = load_channels(op.residual, row, op.width);
  uint4 branch_bits{};
  if (op.branch.values != nullptr && own_channel() < op.width) {
    branch_bits = *reinterpret_cast<const uint4*>(op.branch.values + area(row, op.width) + own_channel());
  }
  Float8 mixture = HasMixture ? combine_experts(op.mixture, op.width) : Float8{};
  Float8 branch = Float8::of_bf16(branch_bits);

  // update = norm(norm(branch) + norm(mixture))
  std::array<float, HasMixture ? 2 : 1> squares{branch.squares()};
  if constexpr (HasMixture) squares.back() = mixture.squares();
  squares = block_reduce_all<Reduction::branches, 2>(squares);
  Float8 update = branch;
  if (op.branch.norm_weight != nullptr) update = branch * normaliser(squares.front()) * weights.next();
  if constexpr (HasMixture) {
    if (op.mixture.norm_weight != nullptr) mixture = mixture * normaliser(squares.back()) * weights.next();
    update = update + mixture;
  }
  if (op.update_norm != nullptr)
    update = update * normaliser(block_sum<Reduction::update>(update.squares())) * weights.next();

  // residual = (residual + update) * scale
  residual = (residual + update) * (row < op.canvas_rows ? op.canvas_scale : op.prompt_scale);
  if (op.renormalise) residual = residual * normaliser(block_sum<Reduction::residual>(residual.squares()));
  if (own_channel() < op.width) store8(op.residual + area(row, op.width) + own_channel(), residual);
  if (op.outputs[0].norm_weight == nullptr) return;

  // outputs = norm(residual) * norm weight
  Float8 weighted[Outputs];
  std::array<float, 1 + Outputs> totals{residual.squares()};
#pragma unroll
  for (int i = 0; i < Outputs; ++i) {
    weighted[i] = op.outputs[i].norm_weight != nullptr ? residual * weights.next() : Float8{};
    totals[1 + i] = weighted[i].largest();
  }
  totals = block_reduce_all<Reduction::outputs, 1>(totals);
#pragma unroll
  for (int i = 0; i < Outputs; ++i) {
    if (op.outputs[i].norm_weight == nullptr || own_channel() >= op.width) continue;
    store_output(op.outputs[i].to, op.width, weighted[i], normaliser(totals[0]), totals[1 + i]);
  }
}

}  // namespace

void add_rms_norm(Queue& queue, const AddRmsNorm& op) {
  const auto is_used = [](const float* weights) { return weights != nullptr; };
  const auto used_weights = static_cast<int>(std::ranges::count_if(norm_weights_of(op), is_used));
  const int threads = threads_for(op.width);
  const bool has_one_output = op.outputs[1].norm_weight == nullptr && op.outputs[2].norm_weight == nullptr;
  auto kernel = has_one_output ? add_rms_norm_kernel<true, 1> : add_rms_norm_kernel<true, kMaxOutputs>;
  if (op.mixture.results == nullptr)
    kernel = has_one_output ? add_rms_norm_kernel<false, 1> : add_rms_norm_kernel<false, kMaxOutputs>;
  launch(queue, "add_rms_norm", kernel, {dim3(op.rows), threads, used_weights * threads * int{sizeof(Float8)}}, op);
}

}  // namespace fresco::cuda
