// Everything that happens to the residual stream, [rows][width], between two GEMMs. `AddRmsNorm` gives the formula.
//
// The kernel fuses the weighted sum of the MoE's outputs, the RMSNorms of the branches, the residual add, the RMSNorms
// of up to three outputs, and the quantisation of the first output to FP8.
//
// A block takes one row, and a thread eight channels. The data lies in L2, so the kernel is bound by latency. It reads
// the row once and keeps it in registers, and it copies the norm weights to shared memory before it waits for its
// inputs.
#include <algorithm>

#include "backend/cuda/device/async_copy.cuh"
#include "backend/cuda/device/numbers.cuh"
#include "backend/cuda/device/reduce.cuh"
#include "backend/cuda/kernels/kernels.h"
#include "backend/cuda/launch/launch.cuh"

namespace fresco::cuda {
namespace {

constexpr int kMaxThreads = 512;
constexpr int kThreadFloat4s = kMaxHidden / 4 / kMaxThreads;

constexpr int threads_for(int width) { return round_up(ceil_div(width, 4 * kThreadFloat4s), kWarpSize); }

constexpr int kRegisters = 88;
static_assert(kRegisters <= register_budget(kMaxThreads));
static_assert(kRegisters <= register_budget(threads_for(kTunedHidden), 2), "Two rows run at once on each SM.");

/// The block-wide reductions. Each has shared memory of its own, so it needs no barrier against the one before.
enum class Reduction : std::uint8_t { branches, update, residual, outputs };

/// Sums `addend` and reduces `other` by `combine`, at the price of one barrier.
template <Reduction Which, class Combine>
__device__ float2 block_reduce_two(float addend, float other, Combine combine) {
  __shared__ float2 partials[kWarpSize];
  const float2 own{warp_reduce(addend, Sum{}), warp_reduce(other, combine)};
  if (lane_index() == 0) partials[warp_index()] = own;
  __syncthreads();
  const float2 partial = lane_index() < warp_count() ? partials[lane_index()] : float2{};
  return {warp_reduce(partial.x, Sum{}), warp_reduce(partial.y, combine)};
}

template <Reduction Which>
__device__ float block_sum(float addend) {
  return block_reduce_two<Which>(addend, 0, Sum{}).x;
}

/// A thread's channels of one row. Past the row's end, and for a null matrix, they are zeros.
struct Channels {
  float4 parts[kThreadFloat4s];

  static __device__ int first_channel(int part) { return 4 * (part * thread_count() + thread_index()); }

  template <class MakePart>
  static __device__ Channels generate(MakePart make_part) {
    Channels result;
#pragma unroll
    for (int i = 0; i < kThreadFloat4s; ++i) result.parts[i] = make_part(i);
    return result;
  }

  static __device__ Channels load(const float* matrix, int row, int width) {
    return generate([&](int i) {
      const bool exists = matrix != nullptr && first_channel(i) < width;
      return exists ? load4(matrix + area(row, width) + first_channel(i)) : float4{};
    });
  }

  /// Stores them in the block's row, unless the matrix is null.
  template <class T>
  __device__ void store(T* matrix, int width) const {
#pragma unroll
    for (int i = 0; i < kThreadFloat4s; ++i) {
      const bool exists = matrix != nullptr && first_channel(i) < width;
      if (exists) store4(matrix + area(block_x(), width) + first_channel(i), parts[i]);
    }
  }

  __device__ Channels operator+(const Channels& other) const {
    return generate([&](int i) { return parts[i] + other.parts[i]; });
  }
  __device__ Channels operator*(const Channels& other) const {
    return generate([&](int i) { return parts[i] * other.parts[i]; });
  }
  __device__ Channels operator*(float factor) const {
    return generate([&](int i) { return parts[i] * factor; });
  }

  static_assert(kThreadFloat4s == 2, "The next two functions name both parts.");
  [[nodiscard]] __device__ float squares() const { return sum_of_squares(parts[0]) + sum_of_squares(parts[1]); }
  [[nodiscard]] __device__ float largest() const { return fmaxf(abs_max(parts[0]), abs_max(parts[1])); }
};

/// Sums the outputs of the row's experts by their routing weights.
__device__ Channels combine_experts(const AddRmsNorm::Mixture& mixture, int width) {
  constexpr int kExpertsInFlight = 8;
  Channels sum{};
  for (int first = 0; first < mixture.top_k; first += kExpertsInFlight) {
    uint2 outputs[kExpertsInFlight][kThreadFloat4s]{};
    const int choice = block_x() * mixture.top_k + first;
    // Lane `k` loads the weight of choice `k`.
    const float weight = first + lane_index() < mixture.top_k ? mixture.choices[choice + lane_index()].weight : 0;
#pragma unroll
    for (int i = 0; i < kExpertsInFlight * kThreadFloat4s; ++i) {
      const int k = i / kThreadFloat4s;
      const int part = i % kThreadFloat4s;
      if (first + k < mixture.top_k && Channels::first_channel(part) < width) {
        const Bf16* from = mixture.results + area(choice + k, width) + Channels::first_channel(part);
        outputs[k][part] = *reinterpret_cast<const uint2*>(from);
      }
    }
#pragma unroll
    for (int k = 0; k < kExpertsInFlight; ++k) {
      const Channels output = Channels::generate([&](int part) { return from_bf16x4(outputs[k][part]); });
      sum = sum + output * __shfl_sync(kAllLanes, weight, k);
    }
  }
  return sum;
}

/// The norm weights, and the FP8 scales of the branch's channels, in the order in which the kernel uses them.
__host__ __device__ std::array<const float*, 7> channel_weights_of(const AddRmsNorm& op) {
  return {op.branch.channel_scales,  op.branch.norm_weight,     op.mixture.norm_weight,   op.update_norm,
          op.outputs[0].norm_weight, op.outputs[1].norm_weight, op.outputs[2].norm_weight};
}

/// The model never uses all of them at once: a branch with FP8 scales is attention's, which has no mixture beside it.
constexpr int kMaxChannelWeights = 6;
static_assert(kMaxChannelWeights * kMaxHidden * sizeof(float) <= kPortableSharedBytes);

/// Those of `channel_weights_of` that are not null, in shared memory. Each thread copies just the channels that it
/// reads, so no barrier is needed.
class ChannelWeights {
 public:
  __device__ explicit ChannelWeights(const AddRmsNorm& op) : width_(op.width) {
    extern __shared__ uint4 memory[];
    next_ = reinterpret_cast<float*>(memory);
    float* to = next_;
#pragma unroll
    for (const float* from : channel_weights_of(op)) {
      if (from == nullptr) continue;
#pragma unroll
      for (int i = 0; i < kThreadFloat4s; ++i) {
        const int channel = Channels::first_channel(i);
        if (channel < width_) copy_async_cached(to + channel, from + channel);
      }
      to += width_;
    }
  }

  __device__ Channels next() {
    await_thread_copies();
    next_ += width_;
    return Channels::load(next_ - width_, 0, width_);
  }

 private:
  float* next_;
  int width_;
};

__global__ void __maxnreg__(kRegisters) add_rms_norm_kernel(const AddRmsNorm op) {
  const auto normaliser = [&](float squares) { return inverse_rms(squares, op.width, op.epsilon); };
  ChannelWeights weights(op);
  await_inputs();
  Channels residual = Channels::load(op.residual, block_x(), op.width);
  Channels branch = Channels::load(op.branch.values, block_x(), op.width);
  Channels mixture = combine_experts(op.mixture, op.width);

  // update = norm(norm(branch) + norm(mixture))
  if (op.branch.channel_scales != nullptr) branch = branch * op.branch.row_scales[block_x()] * weights.next();
  const auto [branch_squares, mixture_squares] =
      block_reduce_two<Reduction::branches>(branch.squares(), mixture.squares(), Sum{});
  if (op.branch.norm_weight != nullptr) branch = branch * normaliser(branch_squares) * weights.next();
  if (op.mixture.norm_weight != nullptr) mixture = mixture * normaliser(mixture_squares) * weights.next();
  Channels update = branch + mixture;
  if (op.update_norm != nullptr) {
    update = update * normaliser(block_sum<Reduction::update>(update.squares())) * weights.next();
  }

  // residual = (residual + update) * scale
  residual = (residual + update) * (block_x() < op.canvas_rows ? op.canvas_scale : op.prompt_scale);
  if (op.renormalise) residual = residual * normaliser(block_sum<Reduction::residual>(residual.squares()));
  residual.store(op.residual, op.width);
  if (op.outputs[0].norm_weight == nullptr) return;

  // outputs = norm(residual) * norm weight. For FP8 the normaliser joins the row's scale, so one reduction finds both.
  const Channels weighted = residual * weights.next();
  const auto [squares, largest] = block_reduce_two<Reduction::outputs>(residual.squares(), weighted.largest(), Max{});
  if (op.fp8_out.codes != nullptr) {
    const float scale = e4m3_scale(largest);
    (weighted * (1 / scale)).store(op.fp8_out.codes, op.width);
    if (thread_index() == 0) op.fp8_out.scales[block_x()] = scale * normaliser(squares);
  } else {
    (weighted * normaliser(squares)).store(op.outputs[0].values, op.width);
  }
#pragma unroll
  for (int i = 1; i < 3; ++i) {
    if (op.outputs[i].norm_weight == nullptr) continue;
    (residual * normaliser(squares) * weights.next()).store(op.outputs[i].values, op.width);
  }
}

}  // namespace

void add_rms_norm(Queue& queue, const AddRmsNorm& op) {
  const auto is_used = [](const float* weights) { return weights != nullptr; };
  const auto used_weights = static_cast<int>(std::ranges::count_if(channel_weights_of(op), is_used));
  const int shared_bytes = used_weights * op.width * int{sizeof(float)};
  launch(queue, "add_rms_norm", add_rms_norm_kernel, {dim3(op.rows), threads_for(op.width), shared_bytes}, op);
}

}  // namespace fresco::cuda
