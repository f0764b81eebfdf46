// What comes before a product: rows become an operand, one warp to a row. These kernels are bound by latency.
//
// For the experts, the choices are sorted on the way, and the sizes of the groups never leave the device. Every block
// counts all choices for itself, which is quicker than waiting for one that does.
#include "backend/cuda/sm80/kernels.h"
#include "backend/cuda/sm80/operand.cuh"

namespace fresco::cuda::sm80 {
namespace {

constexpr int kBatch = 6;  // a whole row of the real model
constexpr int kRowWarps = 4;
constexpr int kDispatchThreads = 640;
static_assert(kDispatchThreads >= kMaxExperts, "a thread takes an expert");

__global__ void __launch_bounds__(kRowWarps* kWarpSize)
    operand_kernel(const Bf16* in, int rows, const Operand to, int* counter) {
  await_inputs();
  if (counter != nullptr && block_x() + thread_index() == 0) *counter = 0;
  const int row = block_x() * kRowWarps + warp_index();
  if (row < rows) store_token<kBatch>(in + area(row, to.columns), to, row);
}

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
__global__ void __launch_bounds__(kDispatchThreads) dispatch_kernel(const Dispatch dispatch, int block_rows) {
  __shared__ int earlier[kMaxExperts];
  __shared__ int later[kMaxExperts];
  __shared__ int first_slots[kMaxExperts];
  const Experts& op = dispatch.op;
  const int first_row = block_x() * block_rows;
  const int own = thread_index();
  if (own < op.experts) earlier[own] = later[own] = 0;
  __syncthreads();
  await_inputs();
#pragma unroll 4
  for (int choice = own; choice < op.batch.shape.rows * op.top_k; choice += kDispatchThreads) {
    const int row = choice / op.top_k;
    const int expert = op.choices[choice].expert;
    if (op.batch.rows[row].segment != kPadding && op.holds(expert))
      atomicAdd(&(row < first_row ? earlier : later)[expert - op.first_expert], 1);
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

  const int hidden = op.weights.hidden();
  const int copies = op.top_k + (dispatch.shared.data != nullptr ? 1 : 0);
  const int tasks = min(block_rows, op.batch.shape.rows - first_row) * copies;
  for (int task = warp_index(); task < tasks; task += kDispatchThreads / kWarpSize) {
    const int row = first_row + task / copies;
    const bool shared = task % copies == op.top_k;
    const int choice = row * op.top_k + task % copies;
    if (!shared && (op.batch.rows[row].segment == kPadding || !op.holds(op.choices[choice].expert))) continue;
    int slot = row;
    if (!shared && lane_index() == 0) {
      slot = atomicAdd(&earlier[op.choices[choice].expert - op.first_expert], 1);
      dispatch.choices[slot] = choice;
    }
    store_token<kBatch>((shared ? op.shared.in : op.in) + area(row, hidden), shared ? dispatch.shared : dispatch.routed,
                        __shfl_sync(kAllLanes, slot, 0));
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
