// The GEMM with a row-major matrix on mma.sync (see launch/plain_gemm.h). It is bound by the tensor cores, and for a
// few rows by memory.
//
// A block takes 128 rows and 256 outputs, and each of its eight warps 64 by 64 of them. A cp.async pipeline of four
// stages brings 32 of the depth at a time. What lies outside a matrix arrives as zeros. The head's GEMM has the softmax
// as its epilogue.
#include "backend/cuda/device/plain_epilogue.cuh"
#include "backend/cuda/device/softmax_epilogue.cuh"
#include "backend/cuda/launch/budgets.h"
#include "backend/cuda/launch/launch.cuh"
#include "backend/cuda/sm80/kernels.h"

namespace fresco::cuda::sm80 {
namespace {

constexpr int kWarpSide = 64;
constexpr int kOutputWarps = kPlainTileOutputs / kWarpSide;
constexpr int kThreads = kPlainTileRows / kWarpSide * kOutputWarps * kWarpSize;
constexpr int kDepth = 32;
constexpr int kStages = 4;

using Sums = Accumulator[kWarpSide / kMmaM][kWarpSide / kMmaN];

/// A part of a row-major matrix in shared memory. Its chunks are swizzled against bank conflicts, in a pattern that
/// repeats every eight rows.
template <int Rows, int Columns>
class Tile {
 public:
  /// A thread's share of the copies into tiles, which walks along the matrix.
  class Loader {
   public:
    /// `row_at(index)` says where the matrix has the tile's row `index`.
    template <class RowAt>
    __device__ Loader(const Bf16* matrix, int rows_left, int columns, int first_column, RowAt row_at)
        : from_(matrix + first_column + own_column()),
          stride_(columns),
          rows_left_(rows_left - own_row()),
          columns_left_(columns - first_column - own_column()) {
#pragma unroll
      for (int round = 0; round < kRounds; ++round) rows_[round] = row_at(round * kRoundRows + own_row());
    }

    __device__ void start_copy(Tile& tile) const {
#pragma unroll
      for (int round = 0; round < kRounds; ++round) {
        const bool exists = round * kRoundRows < rows_left_ && columns_left_ > 0;
        copy_async(tile.at(round * kRoundRows, own_row(), own_column()), from_ + area(rows_[round], stride_), exists);
      }
    }

    __device__ void advance(int rows, int columns) {
      from_ += area(rows, stride_) + columns;
      rows_left_ -= rows;
      columns_left_ -= columns;
    }

   private:
    static constexpr int kRoundRows = kThreads / (Columns / kChunkBf16);
    static constexpr int kRounds = Rows / kRoundRows;

    __device__ static int own_row() { return thread_index() / kRowChunks; }
    __device__ static int own_column() { return thread_index() % kRowChunks * kChunkBf16; }

    const Bf16* from_;
    int stride_;
    int rows_left_;
    int columns_left_;
    int rows_[kRounds];
  };

  /// `row` counts from `first_row`, which is a multiple of eight.
  [[nodiscard]] __device__ uint4* at(int first_row, int row, int column) {
    const int swizzle = kRowChunks >= 8 ? row & 7 : (row >> 1) & 3;
    return &chunks_[first_row + row][(column / kChunkBf16) ^ swizzle];
  }

 private:
  static constexpr int kRowChunks = Columns / kChunkBf16;
  uint4 chunks_[Rows][kRowChunks];
};

template <bool SumsRows>
struct Stage {
  using Rows = Tile<kPlainTileRows, kDepth>;
  using Weights = std::conditional_t<SumsRows, Tile<kDepth, kPlainTileOutputs>, Tile<kPlainTileOutputs, kDepth>>;
  Rows rows;
  Weights weights;
};
static_assert(kThreads == kPlainGemmBudget.threads && kStages * sizeof(Stage<false>) <= kPlainGemmBudget.shared_bytes);

__device__ int warp_first_row() { return warp_index() / kOutputWarps * kWarpSide; }
__device__ int warp_first_output() { return warp_index() % kOutputWarps * kWarpSide; }

/// What a warp multiplies for 16 of the depth.
class Operands {
 public:
  template <bool SumsRows>
  __device__ void load(Stage<SumsRows>& stage, int k) {
    const LdmatrixPlace by_rows = place_in_kn();  // An A operand is loaded as a transposed B operand is.
    const LdmatrixPlace by_outputs = place_in_nk();
#pragma unroll
    for (int m = 0; m < kMTiles; ++m) {
      a_[m] = ldmatrix(stage.rows.at(warp_first_row() + m * kMmaM, by_rows.row, k + by_rows.column));
    }
#pragma unroll
    for (int n = 0; n < kNPairs; ++n) {
      const int output = warp_first_output() + 2 * kMmaN * n;
      b_[n] = SumsRows ? ldmatrix_transposed(stage.weights.at(k, by_rows.row, output + by_rows.column))
                       : ldmatrix(stage.weights.at(output, by_outputs.row, k + by_outputs.column));
    }
  }

  /// With few rows, as in an autoregressive step, only the first tile of them is multiplied.
  __device__ void multiply(int rows, Sums& sums) const {
    if (rows > 0) multiply_tiles<0, 1>(sums);
    if (rows > kMmaM) multiply_tiles<1, kMTiles>(sums);
  }

 private:
  static constexpr int kMTiles = kWarpSide / kMmaM;
  static constexpr int kNPairs = kWarpSide / (2 * kMmaN);

  template <int First, int End>
  __device__ void multiply_tiles(Sums& sums) const {
#pragma unroll
    for (int m = First; m < End; ++m) {
#pragma unroll
      for (int n = 0; n < kNPairs; ++n) mma_bf16(&sums[m][2 * n], a_[m], b_[n]);
    }
  }

  Fragment a_[kMTiles];
  Fragment b_[kNPairs];
};

/// The grid is [tiles of rows][tiles of outputs][splits].
template <bool SumsRows>
__device__ __forceinline__ void multiply_block(const PlainGemm& gemm, int row_count, Sums& sums) {
  extern __shared__ uint4 memory[];
  const auto stage_of = [](int k_tile) -> auto& {
    return reinterpret_cast<Stage<SumsRows>*>(memory)[k_tile & (kStages - 1)];
  };
  const int first_row = block_x() * kPlainTileRows;
  const int first_output = block_y() * kPlainTileOutputs;
  const int first_k_tile = gemm.first_k_tile(block_z(), kDepth);
  const int k_tiles = gemm.first_k_tile(block_z() + 1, kDepth) - first_k_tile;
  const int first_k = first_k_tile * kDepth;

  const auto input_row = [&](int index) {
    return gemm.listed.rows != nullptr ? gemm.listed.rows[min(first_row + index, row_count - 1)] : first_row + index;
  };
  const int first_weight_row = SumsRows ? first_k : first_output;
  typename Stage<SumsRows>::Rows::Loader rows(gemm.in, row_count - first_row, gemm.depth(), first_k, input_row);
  typename Stage<SumsRows>::Weights::Loader weights(gemm.weight.row(0), gemm.weight.rows - first_weight_row,
                                                    gemm.weight.columns, SumsRows ? first_output : first_k,
                                                    [&](int index) { return first_weight_row + index; });
  const auto prefetch = [&](int k_tile) {
    if (k_tile < k_tiles) {
      rows.start_copy(stage_of(k_tile).rows);
      weights.start_copy(stage_of(k_tile).weights);
    }
    rows.advance(0, kDepth);
    weights.advance(SumsRows ? kDepth : 0, SumsRows ? 0 : kDepth);
    commit_copies();
  };
  const auto await_next_stage = [] {
    await_committed_copies<kStages - 2>();
    __syncthreads();
  };
  for (int k_tile = 0; k_tile < kStages - 1; ++k_tile) prefetch(k_tile);
  await_next_stage();

  // One half of a stage's operands is loaded while the other is multiplied.
  static_assert(kDepth == 2 * kMmaK);
  const int warp_rows = row_count - first_row - warp_first_row();
  Operands first_half{};
  Operands second_half{};
  first_half.load(stage_of(0), 0);
#pragma unroll 1
  for (int k_tile = 0; k_tile < k_tiles; ++k_tile) {
    second_half.load(stage_of(k_tile), kMmaK);
    first_half.multiply(warp_rows, sums);
    prefetch(k_tile + kStages - 1);
    await_next_stage();
    first_half.load(stage_of(k_tile + 1), 0);
    second_half.multiply(warp_rows, sums);
  }
}

/// The first of the 16 rows that `sums[m]` holds.
__device__ int first_row_of(int m) { return block_x() * kPlainTileRows + warp_first_row() + m * kMmaM; }
__device__ int first_output_of_sums() { return block_y() * kPlainTileOutputs + warp_first_output(); }

template <bool SumsRows>
__global__ void __launch_bounds__(kThreads) plain_gemm_kernel(const __grid_constant__ PlainGemm gemm) {
  await_inputs();
  const int row_count = gemm.listed.count != nullptr ? *gemm.listed.count : gemm.rows;
  if (block_x() * kPlainTileRows >= row_count) return;
  Sums sums{};
  multiply_block<SumsRows>(gemm, row_count, sums);
#pragma unroll
  for (int m = 0; m < std::ssize(sums); ++m)
    store_plain_sums(gemm, block_z(), first_row_of(m), first_output_of_sums(), sums[m]);
}

__global__ void __launch_bounds__(kThreads)
    logits_kernel(const __grid_constant__ PlainGemm gemm, const __grid_constant__ Head op,
                  const __grid_constant__ FusedHead head) {
  const SoftmaxEpilogue epilogues[]{
      {op, first_row_of(0)}, {op, first_row_of(1)}, {op, first_row_of(2)}, {op, first_row_of(3)}};
  await_inputs();
  Sums logits{};
  static_assert(std::extent_v<decltype(epilogues)> == std::extent_v<Sums>);
  multiply_block<false>(gemm, gemm.rows, logits);
  const int tile = first_output_of_sums() / kWarpSide;
  if (tile >= head.tiles) return;
#pragma unroll
  for (int m = 0; m < std::ssize(logits); ++m) epilogues[m].store(op, head, logits[m], tile);
}

LaunchConfig launch_config(const PlainGemm& gemm) {
  return {dim3(ceil_div(gemm.rows, kPlainTileRows), gemm.output_tiles(), gemm.splits), kThreads,
          kStages * sizeof(Stage<false>)};
}

}  // namespace

void plain_gemm(Queue& queue, const char* name, const PlainGemm& gemm) {
  launch(queue, name, gemm.sums_rows ? plain_gemm_kernel<true> : plain_gemm_kernel<false>, launch_config(gemm), gemm);
}

FusedHead fused_head(Queue& queue, const Head& op, const HeadSoftmax& softmax) {
  const PlainGemm gemm{.rows = op.batch.shape.canvas_rows, .in = op.in, .weight = op.table};
  const FusedHead head = FusedHead::of(queue, op, softmax, kWarpSide);
  launch(queue, "head.logits", logits_kernel, launch_config(gemm), gemm, op, head);
  return head;
}

}  // namespace fresco::cuda::sm80
