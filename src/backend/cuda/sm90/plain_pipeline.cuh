// The persistent main loop on wgmma for a GEMM with a row-major matrix (see launch/plain_gemm.h). Its kernels differ
// only in their epilogues. It is bound by the tensor cores, and for a few rows by memory.
//
// A cluster of two blocks takes 256 rows and 256 outputs at a time. Each block loads the weights of half of the
// outputs, and TMA multicasts them to both. Up to 128 rows need no second block.
//
//                             128 outputs,        128 outputs,
//                           loaded by block 0   loaded by block 1
//                         +-------------------+-------------------+
//   block 0, warpgroup 0  |                                       |  64 rows
//   block 0, warpgroup 1  |             accumulators              |  64 rows
//   block 1, warpgroup 0  |                                       |  64 rows
//   block 1, warpgroup 1  |                                       |  64 rows
//                         +---------------------------------------+
#pragma once

#include "backend/cuda/launch/launch.cuh"
#include "backend/cuda/launch/plain_gemm.h"
#include "backend/cuda/sm90/pipeline.cuh"
#include "backend/cuda/sm90/wgmma.cuh"

namespace fresco::cuda::sm90 {

constexpr int kPlainConsumerWarpgroups = kPlainTileRows / kWgmmaM;
constexpr int kPlainThreads = (kPlainConsumerWarpgroups + 1) * kWarpgroupThreads;
constexpr int kPlainStages = 4;
/// A stage's weights come in boxes of 64 by 64.
constexpr int kPlainBoxes = kPlainTileOutputs / kBoxColumns;

/// A warp's 16 rows of one tile.
using PlainSums = Accumulator[kPlainTileOutputs / kMmaN];

struct PlainShared {
  /// 64 of the depth.
  struct Stage {
    Bf16 rows[kPlainTileRows][kBoxColumns];
    Bf16 weights[kPlainBoxes][kBoxColumns][kBoxColumns];
  };

  Stage stages[kPlainStages];
  Barrier full[kPlainStages];
  Barrier empty[kPlainStages];
};
static_assert(sizeof(PlainShared) <= kHopperSharedBytes);

struct PlainWork {
  CUtensorMap rows;
  CUtensorMap weights;
  PlainGemm gemm;
  int cluster_blocks;
  int row_runs;  ///< A cluster takes one run of rows at a time.

  [[nodiscard]] __host__ __device__ int items() const { return row_runs * gemm.output_tiles() * gemm.splits; }
};

inline PlainWork describe_plain_work(const PlainGemm& gemm) {
  const int blocks = gemm.rows > kPlainTileRows ? 2 : 1;
  return {.rows = make_tensor_map(gemm.in, gemm.rows, gemm.depth(), kPlainTileRows),
          .weights = make_tensor_map(gemm.weight.row(0), gemm.weight.rows, gemm.weight.columns, kBoxColumns),
          .gemm = gemm,
          .cluster_blocks = blocks,
          .row_runs = ceil_div(gemm.rows, blocks * kPlainTileRows)};
}

inline LaunchConfig plain_launch_config(const Queue& queue, const PlainWork& work) {
  const int clusters = std::min(work.items(), queue.sm_count() / work.cluster_blocks);
  return {dim3(clusters * work.cluster_blocks), kPlainThreads, sizeof(PlainShared), work.cluster_blocks};
}

struct PlainItem {
  int first_row;  ///< The block's.
  int tile;
  int split;
  int first_k_tile;
  int k_tiles;
};

/// The clusters take the items in turn, and those that run together share their weights in L2.
template <class Visit>
__device__ __forceinline__ void for_own_items(const PlainWork& work, Visit visit) {
  const int tiles = work.gemm.output_tiles();
  for (int item = cluster_index(); item < work.items(); item += cluster_count()) {
    const int split = item / work.row_runs / tiles;
    const int first_k_tile = work.gemm.first_k_tile(split, kBoxColumns);
    visit(PlainItem{.first_row = (item % work.row_runs * work.cluster_blocks + block_in_cluster()) * kPlainTileRows,
                    .tile = item / work.row_runs % tiles,
                    .split = split,
                    .first_k_tile = first_k_tile,
                    .k_tiles = work.gemm.first_k_tile(split + 1, kBoxColumns) - first_k_tile});
  }
}

template <bool SumsRows>
__device__ __forceinline__ void produce_plain(const PlainWork& work, PlainShared& shared) {
  RingCursor cursor;
  for_own_items(work, [&](const PlainItem& item) {
    for (int k_tile = 0; k_tile < item.k_tiles; ++k_tile, cursor.advance(kPlainStages)) {
      PlainShared::Stage& stage = shared.stages[cursor.stage];
      Barrier& full = shared.full[cursor.stage];
      const int k = (item.first_k_tile + k_tile) * kBoxColumns;
      shared.empty[cursor.stage].wait_for_previous(cursor.parity);
      full.arrive_expecting(sizeof stage);
      for (int box = block_in_cluster(); box < kPlainBoxes; box += work.cluster_blocks) {
        const int output = item.tile * kPlainTileOutputs + box * kBoxColumns;
        tma_share_box(work.cluster_blocks, stage.weights[box], work.weights, SumsRows ? k : output,
                      SumsRows ? output : k, full);
      }
      tma_copy_box(stage.rows, work.rows, item.first_row, k, full);
    }
  });
}

/// The wgmmas of one stage stay in flight while those of the next are started.
template <bool SumsRows>
__device__ __forceinline__ void multiply_plain(const PlainWork& work, int k_tiles, PlainShared& shared,
                                               RingCursor& cursor, PlainSums& sums) {
  constexpr BOperand kWeightType = SumsRows ? BOperand::bf16_transposed : BOperand::bf16;
  constexpr int kWeightStep = descriptor_offset(SumsRows ? kMmaK * kBoxRowBytes : kMmaKBytes);
  constexpr int kBoxBytes = SumsRows ? kBoxColumns * kBoxRowBytes : kChunkBytes;
  const int own_row = warpgroup_index() * kWgmmaM;
  int previous_stage = 0;
#pragma unroll
  for (Accumulator& sum : sums) sum = {};
  fence_registers(sums);
  for (int k_tile = 0; k_tile < k_tiles; ++k_tile, cursor.advance(kPlainStages)) {
    shared.full[cursor.stage].wait(cursor.parity);
    const MatrixDescriptor a = describe_matrix(shared.stages[cursor.stage].rows[own_row]);
    const MatrixDescriptor b = describe_matrix(shared.stages[cursor.stage].weights, kBoxBytes);
    wgmma_fence();
#pragma unroll
    for (int step = 0; step < kBoxColumns / kMmaK; ++step) {
      wgmma<kPlainTileOutputs, kWeightType>(sums, a + step * descriptor_offset(kMmaKBytes), b + step * kWeightStep);
    }
    wgmma_commit();
    wgmma_wait<1>();
    if (k_tile > 0) shared.empty[previous_stage].arrive_in_blocks(work.cluster_blocks);
    previous_stage = cursor.stage;
  }
  wgmma_wait();
  fence_registers(sums);
  shared.empty[previous_stage].arrive_in_blocks(work.cluster_blocks);
}

/// The whole kernel. Each consumer thread calls `consume(item, multiply)`, where `multiply(sums)` computes the item.
template <bool SumsRows, class Consume>
__device__ __forceinline__ void run_plain_pipeline(const PlainWork& work, Consume consume) {
  using Registers = RegisterSplit<kPlainThreads, 40, 232>;
  auto& shared = dynamic_shared<PlainShared>();
  const int consumer_warpgroups = work.gemm.rows > kWgmmaM ? kPlainConsumerWarpgroups : 1;
  if (const int stage = thread_index(); stage < kPlainStages) {
    shared.full[stage].init(1);
    shared.empty[stage].init(work.cluster_blocks * consumer_warpgroups * kWarpgroupWarps);
  }
  publish_barriers();
  await_inputs();

  if (warpgroup_index() == kPlainConsumerWarpgroups) {
    Registers::become_producer();
    if (thread_index() % kWarpgroupThreads == 0) produce_plain<SumsRows>(work, shared);
    leave_cluster();
  } else {
    Registers::become_consumer();
    RingCursor cursor;
    if (warpgroup_index() < consumer_warpgroups) {
      for_own_items(work, [&](const PlainItem& item) {
        consume(item, [&](PlainSums& sums) { multiply_plain<SumsRows>(work, item.k_tiles, shared, cursor, sums); });
      });
    }
    leave_cluster();
  }
}

}  // namespace fresco::cuda::sm90
