// The MoE's dispatch, which prepares the grouped GEMM. It is a counting sort of the router's choices, [rows][top_k], by
// expert. Fused with it are the copy of each row to its experts, its packing, and its quantisation to FP8.
//
//   packed tokens   | expert 0 ......|gap| expert 1 ..........................|gap| expert 2 ...
//   token tiles     | one tile       |   | a full tile           | the rest   |   | ...
//
// Each expert's tokens start at a multiple of `kTokenAlignment`. The list of token tiles never leaves the device.
//
// A block takes a run of rows, and a warp one row at a time. The kernel is bound by latency. Every block therefore
// counts all choices for itself, which is quicker than waiting for one block to do so. The order of a block's rows
// within an expert depends on how atomics fall, but no token's result depends on its place.
#include "backend/cuda/device/pack_tokens.cuh"
#include "backend/cuda/kernels/kernels.h"
#include "backend/cuda/launch/launch.cuh"

namespace fresco::cuda {
namespace {

constexpr int kThreads = 512;
constexpr int kWarps = kThreads / kWarpSize;
static_assert(kThreads >= kMaxExperts, "In the prefix sum, each thread takes one expert.");
static_assert(kMaxTopK <= kWarpSize, "Each lane places one of a row's choices.");

/// Stands for the expert, or the packed token, of a choice that is skipped.
constexpr int kSkipped = -1;

/// One row in a warp's registers. It is packed once, and then stored for each of its experts.
class PackedRow {
 public:
  __device__ void load(const Bf16* row, const PackedTokens& to) {
    float largest = 0;
#pragma unroll
    for (int i = 0; i < kLaneRuns; ++i) {
      const bool exists = kRunColumns * own_run(i) < to.columns;
      runs_[i] = exists ? reinterpret_cast<const ColumnRun*>(row)[own_run(i)] : ColumnRun{};
      if (to.is_fp8()) largest = fmaxf(largest, runs_[i].abs_max());
    }
    scale_ = e4m3_scale(warp_reduce(largest, Max{}));
#pragma unroll
    for (int i = 0; i < kLaneRuns; ++i) {
      if (kRunColumns * i * kWarpSize < to.columns) runs_[i] = runs_[i].packed(to.is_fp8(), 1 / scale_);
    }
  }

  __device__ void store(const PackedTokens& to, int token) const {
    if (to.is_fp8() && lane_index() == 0) to.scales[token] = scale_;
#pragma unroll
    for (int i = 0; i < kLaneRuns; ++i) runs_[i].store(to, token, own_run(i));
  }

 private:
  static constexpr int kLaneRuns = runs_per_lane(kMaxHidden);
  static __device__ int own_run(int i) { return i * kWarpSize + lane_index(); }

  ColumnRun runs_[kLaneRuns];
  float scale_;
};

constexpr int kRegisters = 112;
static_assert(kRegistersOf<PackedRow> < kRegisters, "A whole row stays in registers.");
static_assert(kRegisters < register_budget(kThreads), "A block can start beside one of the previous kernel's.");

/// The sum over the threads before this one. Only the first `kMaxExperts` threads may have a value.
__device__ int block_exclusive_sum(int own) {
  __shared__ int warp_totals[kWarps];
  int sum = warp_inclusive_sum(own);
  if (lane_index() == kWarpSize - 1) warp_totals[warp_index()] = sum;
  __syncthreads();
  for (int warp = 0; warp < min(warp_index(), kMaxExperts / kWarpSize); ++warp) sum += warp_totals[warp];
  return sum - own;
}

/// A warp writes one expert's load and token tiles. The list starts with the busiest experts, so that the grouped GEMM
/// does not end with a long tile.
__device__ void write_token_tiles(const MoeDispatch& dispatch, const int* loads, const int* first_tokens, int expert) {
  const TokenTiles& tiles = dispatch.token_tiles;
  const int load = loads[expert];
  int tiles_before = 0;
  int all_tiles = 0;
  for (int other = lane_index(); other < dispatch.op.experts; other += kWarpSize) {
    const int count = ceil_div(loads[other], tiles.tile_tokens);
    const bool comes_before = loads[other] > load || (loads[other] == load && other < expert);
    tiles_before += comes_before ? count : 0;
    all_tiles += count;
  }
  tiles_before = static_cast<int>(__reduce_add_sync(kAllLanes, tiles_before));
  all_tiles = static_cast<int>(__reduce_add_sync(kAllLanes, all_tiles));

  for (int i = lane_index(); i * tiles.tile_tokens < load; i += kWarpSize) {
    const int first = i * tiles.tile_tokens;
    tiles.list[tiles_before + i] = {expert, first_tokens[expert] + first, min(tiles.tile_tokens, load - first)};
  }
  if (lane_index() == 0) dispatch.op.loads[expert] = load;
  if (lane_index() + expert == 0) *tiles.list_size = all_tiles;
}

/// The chosen expert's index on this rank. A padding row's choices are skipped, as are those of other ranks' experts.
__device__ int local_expert(const Experts& op, int choice) {
  const int expert = op.choices[choice].expert;
  const Row& row = op.batch.rows[choice / op.top_k];
  return row.segment != kPadding && op.holds(expert) ? expert - op.first_expert : kSkipped;
}

/// Counts each expert's choices: those of the rows before `first_row`, and the others.
__device__ void count_choices(const Experts& op, int first_row, int* counts_before, int* counts_after) {
  constexpr int kChoicesInFlight = 4;
  const int choices = op.batch.shape.rows * op.top_k;
  for (int first = thread_index(); first < choices; first += kChoicesInFlight * kThreads) {
    int experts[kChoicesInFlight];
#pragma unroll
    for (int i = 0; i < kChoicesInFlight; ++i) experts[i] = local_expert(op, min(first + i * kThreads, choices - 1));
#pragma unroll
    for (int i = 0; i < kChoicesInFlight; ++i) {
      const int choice = first + i * kThreads;
      if (choice < choices && experts[i] >= 0) {
        int* counts = choice < first_row * op.top_k ? counts_before : counts_after;
        atomicAdd(&counts[experts[i]], 1);
      }
    }
  }
}

/// A warp stores a row once for each of its experts. `next_tokens` is where each expert's next token goes.
__device__ void scatter_row(const MoeDispatch& dispatch, const PackedRow& packed, int row, int* next_tokens) {
  const Experts& op = dispatch.op;
  const int choice = row * op.top_k + lane_index();
  const int expert = lane_index() < op.top_k ? local_expert(op, choice) : kSkipped;
  const int own_token = expert >= 0 ? atomicAdd(&next_tokens[expert], 1) : kSkipped;
  if (own_token >= 0) dispatch.choice_indices[own_token] = choice;
  for (int k = 0; k < op.top_k; ++k) {
    const int token = __shfl_sync(kAllLanes, own_token, k);
    if (token >= 0) packed.store(dispatch.routed, token);
  }
}

__global__ void __maxnreg__(kRegisters) dispatch_kernel(const __grid_constant__ MoeDispatch dispatch, int block_rows) {
  // Until the prefix sum, `next_tokens` counts the choices of earlier blocks' rows, and `loads` those of all other
  // rows.
  __shared__ int next_tokens[kMaxExperts];
  __shared__ int loads[kMaxExperts];
  __shared__ int first_tokens[kMaxExperts];
  const Experts& op = dispatch.op;
  const int first_row = block_x() * block_rows;
  const int own_expert = thread_index();
  if (own_expert < op.experts) next_tokens[own_expert] = loads[own_expert] = 0;

  // A task is one row, for either the routed experts or the shared one. The rows were complete before the router ran,
  // so the first task's row is loaded without waiting for the previous kernel.
  const int tasks_per_row = dispatch.shared.data != nullptr ? 2 : 1;
  const int tasks = min(block_rows, op.batch.shape.rows - first_row) * tasks_per_row;
  const auto row_of = [&](int task) { return first_row + task / tasks_per_row; };
  const auto is_for_shared = [&](int task) { return task % tasks_per_row == 1; };
  PackedRow packed;
  const auto load_row = [&](int task) {
    const bool shared = is_for_shared(task);
    if (task >= tasks) return;
    const Bf16* rows = shared ? op.shared.in : op.in;
    packed.load(rows + area(row_of(task), op.weights.hidden()), shared ? dispatch.shared : dispatch.routed);
  };
  load_row(warp_index());
  __syncthreads();
  await_inputs();

  count_choices(op, first_row, next_tokens, loads);
  __syncthreads();

  // A prefix sum gives each expert's first token. This block's tokens follow those of the earlier blocks.
  const int load = own_expert < op.experts ? next_tokens[own_expert] + loads[own_expert] : 0;
  const int first_token = block_exclusive_sum(round_up(load, kTokenAlignment));
  if (own_expert < op.experts) {
    next_tokens[own_expert] += first_token;
    loads[own_expert] = load;
    first_tokens[own_expert] = first_token;
  }
  __syncthreads();

  // The last warp is the least likely to have a task.
  if (warp_index() == kWarps - 1) {
    for (int expert = block_x(); expert < op.experts; expert += block_count_x()) {
      write_token_tiles(dispatch, loads, first_tokens, expert);
    }
  }
  for (int i = thread_index(); block_x() == 0 && i < std::ssize(dispatch.work_counters); i += kThreads) {
    dispatch.work_counters[i] = 0;
  }

  for (int task = warp_index(); task < tasks; task += kWarps) {
    const int row = row_of(task);
    if (is_for_shared(task)) {
      packed.store(dispatch.shared, row);
    } else {
      scatter_row(dispatch, packed, row, next_tokens);
    }
    load_row(task + kWarps);
  }
}

}  // namespace

void dispatch_tokens(Queue& queue, const MoeDispatch& dispatch) {
  const int rows = dispatch.op.batch.shape.rows;
  const int block_rows = ceil_div(rows, queue.sm_count());
  launch(queue, "moe.dispatch", dispatch_kernel, {dim3(ceil_div(rows, block_rows)), kThreads}, dispatch, block_rows);
}

}  // namespace fresco::cuda
