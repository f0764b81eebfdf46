// What comes before a product: rows become an operand, one warp to a row. These kernels are bound by latency.
//
// For the experts, the choices are sorted on the way, and the sizes of the groups never leave the device. Every block
// counts all choices for itself, which is quicker than waiting for one that does.
#include "backend/cuda/device/pack_tokens.cuh"
#include "backend/cuda/kernels/kernels.h"

namespace fresco::cuda::sm80 {
namespace {

constexpr int kBatch = 6;  // a whole row of the real model
constexpr int kRowWarps = 4;
constexpr int kDispatchThreads = 512;
static_assert(kDispatchThreads >= kMaxExperts, "a thread takes an expert");

__global__ void __launch_bounds__(kRowWarps* kWarpSize)
    operand_kernel(const Bf16* in, int rows, const Operand to, int* counter) {
  await_inputs();
  if (counter != nullptr && block_x() + thread_index() == 0) *counter = 0;
  const int row = block_x() * kRowWarps + warp_index();
  if (row < rows) store_token<kBatch>(in + area(row, to.columns), to, row);
}

/// A row of the residual stream's width, encoded once in a warp's registers for all of its slots.
class HeldToken {
 public:
  __device__ void load(const Bf16* row, const Operand& to) {
    float peak = 0;
#pragma unroll
    for (int i = 0; i < kUnits; ++i) {
      units_[i] = 16 * index(i) < to.columns ? reinterpret_cast<const Unit*>(row)[index(i)] : Unit{};
      if (to.is_fp8()) peak = fmaxf(peak, units_[i].peak());
    }
    scale_ = e4m3_scale(across_lanes(peak, Max{}));
#pragma unroll
    for (int i = 0; i < kUnits; ++i) {
      if (16 * i * kWarpSize < to.columns) units_[i] = units_[i].encoded(to.is_fp8(), 1 / scale_);
    }
  }

  __device__ void store(const Operand& to, int slot) const {
    if (to.is_fp8() && lane_index() == 0) to.scales[slot] = scale_;
#pragma unroll
    for (int i = 0; i < kUnits; ++i) units_[i].store(to, slot, index(i));
  }

 private:
  static constexpr int kUnits = kMaxHidden / 16 / kWarpSize;
  static __device__ int index(int i) { return i * kWarpSize + lane_index(); }

  Unit units_[kUnits];
  float scale_;
};

/// The sum over the threads before this one.
__device__ int sum_before(int own) {
  __shared__ int totals[kDispatchThreads / kWarpSize];
  int sum = own;
#pragma unroll
  for (int distance = 1; distance < kWarpSize; distance *= 2) {
    const int other = __shfl_up_sync(kAllLanes, sum, distance);
    if (lane_index() >= distance) sum += other;
  }
  if (lane_index() == kWarpSize - 1) totals[warp_index()] = sum;
  __syncthreads();
  for (int warp = 0; warp < min(warp_index(), kMaxExperts / kWarpSize); ++warp) sum += totals[warp];
  return sum - own;
}

/// The busiest experts' tiles come first, so that no slow one is left for the end. A warp places one expert's.
__device__ void publish_tiles(const Dispatch& dispatch, const int* loads, const int* first_slots, int expert) {
  const TokenTiles& tiles = dispatch.tiles;
  const int load = loads[expert];
  int before = 0;
  int all = 0;
  for (int other = lane_index(); other < dispatch.op.experts; other += kWarpSize) {
    const int count = ceil_div(loads[other], tiles.size);
    before += loads[other] > load || (loads[other] == load && other < expert) ? count : 0;
    all += count;
  }
  before = static_cast<int>(__reduce_add_sync(kAllLanes, before));
  all = static_cast<int>(__reduce_add_sync(kAllLanes, all));
  for (int i = lane_index(); i * tiles.size < load; i += kWarpSize) {
    tiles.list[before + i] = {expert, first_slots[expert] + i * tiles.size, min(tiles.size, load - i * tiles.size)};
  }
  if (lane_index() == 0) dispatch.op.loads[expert] = load;
  if (lane_index() + expert == 0) *tiles.listed = all;
}

/// Blocks: runs of `block_rows` rows. The order within a run depends on how atomics fall, but no token's result does.
__global__ void __maxnreg__(112) dispatch_kernel(const __grid_constant__ Dispatch dispatch, int block_rows) {
  __shared__ int earlier[kMaxExperts];
  __shared__ int later[kMaxExperts];
  __shared__ int first_slots[kMaxExperts];
  const Experts& op = dispatch.op;
  const int first_row = block_x() * block_rows;
  const int own = thread_index();
  if (own < op.experts) earlier[own] = later[own] = 0;

  // A task is one row for one operand. The rows are older than the choices, and need not wait for them.
  const int operands = dispatch.shared.data != nullptr ? 2 : 1;
  const int tasks = min(block_rows, op.batch.shape.rows - first_row) * operands;
  HeldToken token;
  const auto load_token = [&](int task) {
    const bool shared = task % operands == 1;
    if (task < tasks)
      token.load((shared ? op.shared.in : op.in) + area(first_row + task / operands, op.weights.hidden()),
                 shared ? dispatch.shared : dispatch.routed);
  };
  load_token(warp_index());
  __syncthreads();
  await_inputs();
  const auto expert_of = [&](int choice) {
    const int expert = op.choices[choice].expert;
    return op.batch.rows[choice / op.top_k].segment != kPadding && op.holds(expert) ? expert - op.first_expert : -1;
  };
  constexpr int kAtOnce = 4;
  for (int first = own; first < op.batch.shape.rows * op.top_k; first += kAtOnce * kDispatchThreads) {
    int experts[kAtOnce];
#pragma unroll
    for (int i = 0; i < kAtOnce; ++i)
      experts[i] = expert_of(min(first + i * kDispatchThreads, op.batch.shape.rows * op.top_k - 1));
#pragma unroll
    for (int i = 0; i < kAtOnce; ++i) {
      const int choice = first + i * kDispatchThreads;
      if (choice < op.batch.shape.rows * op.top_k && experts[i] >= 0)
        atomicAdd(&(choice < first_row * op.top_k ? earlier : later)[experts[i]], 1);
    }
  }
  __syncthreads();

  const int load = own < op.experts ? earlier[own] + later[own] : 0;
  const int first_slot = sum_before(round_up(load, kSlotGranule));
  if (own < op.experts) {
    earlier[own] += first_slot;
    later[own] = load;
    first_slots[own] = first_slot;
  }
  __syncthreads();
  if (warp_index() == kDispatchThreads / kWarpSize - 1) {
    for (int expert = block_x(); expert < op.experts; expert += block_count())
      publish_tiles(dispatch, later, first_slots, expert);
  }
  for (int i = own; block_x() == 0 && i < std::ssize(dispatch.counters); i += kDispatchThreads)
    dispatch.counters[i] = 0;

  for (int task = warp_index(); task < tasks; load_token(task += kDispatchThreads / kWarpSize)) {
    const int row = first_row + task / operands;
    if (task % operands == 1) {
      token.store(dispatch.shared, row);
      continue;
    }
    const int choice = row * op.top_k + lane_index();
    const int expert = lane_index() < op.top_k ? expert_of(choice) : -1;
    const int own_slot = expert >= 0 ? atomicAdd(&earlier[expert], 1) : -1;
    if (own_slot >= 0) dispatch.choices[own_slot] = choice;
    for (int k = 0; k < op.top_k; ++k) {
      if (const int slot = __shfl_sync(kAllLanes, own_slot, k); slot >= 0) token.store(dispatch.routed, slot);
    }
  }
}

}  // namespace

void make_operand(Queue& queue, const Bf16* in, int rows, const Operand& to, int* counter) {
  launch(queue, "operand", operand_kernel, {dim3(ceil_div(rows, kRowWarps)), kRowWarps * kWarpSize}, in, rows, to,
         counter);
}

void dispatch(Queue& queue, const Dispatch& dispatch) {
  const int rows = dispatch.op.batch.shape.rows;
  const int block_rows = ceil_div(rows, queue.multiprocessors());
  launch(queue, "experts.dispatch", dispatch_kernel, {dim3(ceil_div(rows, block_rows)), kDispatchThreads}, dispatch,
         block_rows);
}

}  // namespace fresco::cuda::sm80
