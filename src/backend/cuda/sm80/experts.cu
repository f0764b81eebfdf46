// The experts, as two grouped products whose group sizes never leave the device.
//
// A canvas gives an expert about 24 rows, so the job is to stream each touched weight once, and speed is bound by
// memory. The weights are therefore the tensor cores' tall operand: a block takes 128 of their rows and up to 64 of the
// expert's tokens, and skips tokens 16 at a time. A four-stage ring of asynchronous copies keeps the bus busy.
//
//   sort      groups the choices by expert, and cuts the groups into tiles
//   gate_up   gathers its tokens; a thread holds a channel's gate and up, so the activation is its epilogue
//   down      scatters to one row for each choice
//   combine   sums a row's choices in order, so the result does not depend on how the sort's atomics fell
#include "backend/cuda/sm80/device.cuh"
#include "backend/cuda/sm80/kernels.h"
#include "backend/cuda/sm80/ptx.cuh"

namespace fresco::cuda::sm80 {
namespace {

constexpr int kWarps = 4;
constexpr int kThreads = kWarps * kWarpSize;
constexpr int kWeightRows = 128;
constexpr int kWarpRows = kWeightRows / kWarps;
constexpr int kTileTokens = 64;
constexpr int kDepth = 64;
constexpr int kStages = 4;
constexpr int kSortThreads = 1024;

/// Some of one expert's choices, as a range of `Groups::order`. Unused tiles have no tokens.
struct Tile {
  int expert;
  int first;
  int tokens;
};

struct Groups {
  int* order;  ///< Indices of choices, sorted by expert.
  Tile* tiles;
  int max_tiles;
};

/// The sum of `values` before `index`, which is the same in the whole warp.
template <class Value>
__device__ int sum_before(int index, Value values) {
  int sum = 0;
  for (int i = lane_index(); i < index; i += kWarpSize) sum += values(i);
  return across_lanes(sum, Sum{});
}

__global__ void __launch_bounds__(kSortThreads) sort_kernel(const Experts op, const Groups groups) {
  __shared__ int loads[kMaxExperts];
  __shared__ int cursors[kMaxExperts];
  const auto for_each_choice = [&](auto visit) {
    for (int choice = thread_index(); choice < op.batch.shape.rows * op.top_k; choice += kSortThreads) {
      const int expert = op.choices[choice].expert;
      if (op.batch.rows[choice / op.top_k].segment != kPadding) visit(choice, expert);
    }
  };
  if (thread_index() < op.experts) loads[thread_index()] = 0;
  for (int tile = thread_index(); tile < groups.max_tiles; tile += kSortThreads) groups.tiles[tile] = {};
  __syncthreads();
  for_each_choice([&](int /*choice*/, int expert) { atomicAdd(&loads[expert], 1); });
  __syncthreads();

  for (int expert = warp_index(); expert < op.experts; expert += kSortThreads / kWarpSize) {
    const int load = loads[expert];
    const int first = sum_before(expert, [&](int i) { return loads[i]; });
    const int first_tile = sum_before(expert, [&](int i) { return ceil_div(loads[i], kTileTokens); });
    for (int i = lane_index(); i * kTileTokens < load; i += kWarpSize) {
      groups.tiles[first_tile + i] = {expert, first + i * kTileTokens, min(kTileTokens, load - i * kTileTokens)};
    }
    if (lane_index() == 0) {
      cursors[expert] = first;
      op.loads[expert] = load;
    }
  }
  __syncthreads();
  for_each_choice([&](int choice, int expert) { groups.order[atomicAdd(&cursors[expert], 1)] = choice; });
}

/// Rows of 64 bf16, with each row's 16-byte chunks permuted so that eight rows never share a bank.
template <int Rows>
struct SwizzledTile {
  Bf16 elements[Rows][kDepth];

  __device__ Bf16* at(int row, int column) { return &elements[row][column ^ (row % 8 * kChunk)]; }
};

struct Stage {
  SwizzledTile<kWeightRows> weights;
  SwizzledTile<kTileTokens> tokens;
};

/// With `Gated`, each 16 weight rows of a block are 8 of the gate and the same 8 of up.
template <bool Gated>
struct Product {
  static constexpr int kOutputs = Gated ? kWeightRows / 2 : kWeightRows;  // of a block

  const Bf16* weights;
  int outputs;  // of an expert
  int inputs;
  const Bf16* in;
  Bf16* out;
  Groups groups;
  int top_k;

  __device__ int in_row(int sorted) const { return Gated ? groups.order[sorted] / top_k : sorted; }
  __device__ int out_row(int sorted) const { return Gated ? sorted : groups.order[sorted]; }
};

/// A thread copies the same chunk of every 16th row.
template <bool Gated>
class StageLoader {
 public:
  __device__ StageLoader(const Product<Gated>& product, const Tile& tile)
      : weight_step_(area(Gated ? 8 : 16, product.inputs)) {
    const int first_output = block_x() * Product<Gated>::kOutputs;
    const int weight_row = Gated ? (2 * tile.expert + row() / 8) * product.outputs + first_output + row() % 8
                                 : tile.expert * product.outputs + first_output + row();
    weights_ = product.weights + area(weight_row, product.inputs) + column();
#pragma unroll
    for (int i = 0; i < kTileTokens / 16; ++i) {
      const int token = row() + 16 * i;
      tokens_[i] = token < tile.tokens
                       ? product.in + area(product.in_row(tile.first + token), product.inputs) + column()
                       : nullptr;
    }
  }

  // Token rows that are not loaded keep what they held; they only reach sums that are never stored.
  __device__ void load(Stage& stage, int input) const {
#pragma unroll
    for (int i = 0; i < kWeightRows / 16; ++i) {
      copy_async(stage.weights.at(row() + 16 * i, column()), weights_ + i * weight_step_ + input);
    }
#pragma unroll
    for (int i = 0; i < kTileTokens / 16; ++i) {
      if (tokens_[i] != nullptr) copy_async(stage.tokens.at(row() + 16 * i, column()), tokens_[i] + input);
    }
  }

 private:
  static_assert(kThreads == 16 * kDepth / kChunk);
  static __device__ int row() { return thread_index() / (kDepth / kChunk); }
  static __device__ int column() { return thread_index() % (kDepth / kChunk) * kChunk; }

  std::size_t weight_step_;
  const Bf16* weights_;
  const Bf16* tokens_[kTileTokens / 16];
};

using Sums = Accumulator[kWarpRows / 16][kTileTokens / 8];

__device__ void multiply_stage(Stage& stage, int tokens, Sums& sums) {
  const int2 left = down_then_across(lane_index());
  const int2 right = across_then_down(lane_index());
  Fragment weights[kDepth / 16][kWarpRows / 16];
#pragma unroll
  for (int step = 0; step < kDepth / 16; ++step) {
#pragma unroll
    for (int i = 0; i < kWarpRows / 16; ++i) {
      weights[step][i] =
          load_matrices(stage.weights.at(warp_index() * kWarpRows + 16 * i + left.y, 16 * step + left.x));
    }
  }
#pragma unroll
  for (int token = 0; token < kTileTokens; token += 16) {
    if (token >= tokens) break;
#pragma unroll
    for (int step = 0; step < kDepth / 16; ++step) {
      const Fragment inputs = load_matrices(stage.tokens.at(token + right.y, 16 * step + right.x));
#pragma unroll
      for (int i = 0; i < kWarpRows / 16; ++i) multiply_add(&sums[i][token / 8], weights[step][i], inputs);
    }
  }
}

/// Turns the sums through shared memory, so that each token's outputs are stored side by side.
template <bool Gated>
__device__ void store_sums(const Product<Gated>& product, const Tile& tile, const Sums& sums, void* shared) {
  constexpr int kOutputs = Product<Gated>::kOutputs;
  auto* turned = static_cast<__nv_bfloat16(*)[kOutputs + kChunk]>(shared);
#pragma unroll
  for (int i = 0; i < kWarpRows / 16; ++i) {
    const int output = (warp_index() * (kWarpRows / 16) + i) * (Gated ? 8 : 16) + lane_index() / 4;
#pragma unroll
    for (int j = 0; j < kTileTokens / 4; ++j) {
      if (j / 2 * 8 >= tile.tokens) break;
      const int token = j / 2 * 8 + lane_index() % 4 * 2 + j % 2;
      const float upper = sums[i][j / 2].values[j % 2];
      const float lower = sums[i][j / 2].values[2 + j % 2];
      turned[token][output] = __float2bfloat16(Gated ? gated(upper, lower) : upper);
      if constexpr (!Gated) turned[token][output + 8] = __float2bfloat16(lower);
    }
  }
  __syncthreads();
  constexpr int kRowChunks = kOutputs / kChunk;
  const int output = thread_index() % kRowChunks * kChunk;
  for (int token = thread_index() / kRowChunks; token < tile.tokens; token += kThreads / kRowChunks) {
    Bf16* out = product.out + area(product.out_row(tile.first + token), product.outputs) + area(block_x(), kOutputs);
    *reinterpret_cast<uint4*>(out + output) = *reinterpret_cast<const uint4*>(&turned[token][output]);
  }
}

/// Blocks: groups of outputs, tiles.
template <bool Gated>
__global__ void __launch_bounds__(kThreads) product_kernel(const Product<Gated> product) {
  extern __shared__ uint4 memory[];
  auto* stages = reinterpret_cast<Stage*>(memory);
  const Tile tile = product.groups.tiles[block_y()];
  if (tile.tokens == 0) return;

  const StageLoader<Gated> loader(product, tile);
  const int steps = product.inputs / kDepth;
  const auto prefetch = [&](int step) {
    if (step < steps) loader.load(stages[step % kStages], step * kDepth);
    commit_copies();
  };
  for (int step = 0; step < kStages - 1; ++step) prefetch(step);
  Sums sums{};
  for (int step = 0; step < steps; ++step) {
    await_copies<kStages - 2>();
    prefetch(step + kStages - 1);
    multiply_stage(stages[step % kStages], tile.tokens, sums);
  }
  await_copies<0>();
  store_sums(product, tile, sums, memory);
}

__global__ void combine_kernel(const Experts op, const Bf16* results) {
  const int row = block_x();
  if (op.batch.rows[row].segment == kPadding) return;
  const int hidden = op.weights.hidden();
  const int channel = 4 * thread_index();
  float4 sum{};
#pragma unroll 8
  for (int choice = row * op.top_k; choice < (row + 1) * op.top_k; ++choice) {
    sum = sum + load4(results + area(choice, hidden) + channel) * op.choices[choice].weight;
  }
  store4(op.out + area(row, hidden) + channel, sum);
}

template <bool Gated>
void multiply(Queue& queue, const char* name, const Product<Gated>& product) {
  const dim3 blocks(product.outputs / Product<Gated>::kOutputs, product.groups.max_tiles);
  launch(queue, name, product_kernel<Gated>, {blocks, kThreads, kStages * sizeof(Stage)}, product);
}

}  // namespace

void experts(Queue& queue, const Experts& op) {
  const int choices = op.batch.shape.rows * op.top_k;
  const int hidden = op.weights.hidden();
  const int width = op.weights.width();
  const int max_tiles = choices / kTileTokens + op.experts;
  const Groups groups{queue.scratch<int>(choices), queue.scratch<Tile>(max_tiles), max_tiles};
  auto* middle = queue.scratch<Bf16>(area(choices, width));
  auto* results = queue.scratch<Bf16>(area(choices, hidden));

  launch(queue, "experts.sort", sort_kernel, {dim3(1), kSortThreads}, op, groups);
  multiply<true>(queue, "experts.gate_up", {op.weights.gate_up.data, width, hidden, op.in, middle, groups, op.top_k});
  multiply<false>(queue, "experts.down", {op.weights.down.data, hidden, width, middle, results, groups, op.top_k});
  launch(queue, "experts.combine", combine_kernel, {dim3(op.batch.shape.rows), hidden / 4}, op, results);
}

}  // namespace fresco::cuda::sm80
