// The head, with its softmax in the epilogue: logits never leave the registers. Speed is bound by the tensor cores.
//
//   logits   a cluster of two blocks takes 256 tokens at a time, each block 128 rows, and each fetches half of the
//            tokens' embeddings for both. For every row it leaves the tile's top and sums, and bf16 softmax weights
//   sample   a row's statistics from its tiles', and its draw, which picks some tiles, then one, then a token
//   rank     a row's most likely tokens, if the canvas asks for them
#include "backend/cuda/device/softmax.cuh"
#include "backend/cuda/sm90/kernels.h"
#include "backend/cuda/sm90/wgmma.cuh"

namespace fresco::cuda::sm90 {
namespace {

constexpr int kClusterBlocks = 2;
constexpr int kGroups = 2;
constexpr int kWarps = kGroups * kGroupWarps;
constexpr int kThreads = (kGroups + 1) * kGroupThreads;
constexpr int kBlockRows = 16 * kWarps;
constexpr int kTokens = 256;
constexpr int kStages = 4;
constexpr int kSampleThreads = 1024;

struct Stage {
  Bf16 rows[kBlockRows][kBoxColumns];
  Bf16 tokens[kTokens][kBoxColumns];
};

struct Shared {
  Stage stages[kStages];
  Barrier full[kStages];
  Barrier empty[kStages];
};

/// Of one row and one tile. The sums are relative to the tile's own top. It fills a sector, which memory would
/// otherwise have to read before it could write.
struct alignas(32) Summary {
  Token argmax;
  float top;
  SoftmaxSums sums;
  float unused[3];
};

struct Softmax {
  CUtensorMap rows;
  CUtensorMap table;
  int tiles;
  Summary* summaries;  // [row][tile]
  Bf16* weights;
  float* norms;
};

using Sums = Accumulator[kTokens / 8];

__device__ int first_row() { return (block_y() * kClusterBlocks + block_x() % kClusterBlocks) * kBlockRows; }

template <class Visit>
__device__ void for_own_tiles(const Softmax& softmax, Visit visit) {
  for (int tile = block_x() / kClusterBlocks; tile < softmax.tiles; tile += block_count() / kClusterBlocks) visit(tile);
}

__device__ void produce(const Head& op, const Softmax& softmax, Shared& shared) {
  const int first_token = block_x() % kClusterBlocks * kTokens / kClusterBlocks;
  RingCursor<kStages> cursor;
  for_own_tiles(softmax, [&](int tile) {
    for (int column = 0; column < op.table.columns; column += kBoxColumns, cursor.advance()) {
      Stage& stage = shared.stages[cursor.stage];
      Barrier& full = shared.full[cursor.stage];
      shared.empty[cursor.stage].wait(cursor.parity ^ 1);
      full.arrive_expecting(sizeof(Stage));
      copy_box_to_both(stage.tokens[first_token], softmax.table, tile * kTokens + first_token, column, full);
      copy_box(stage.rows, softmax.rows, first_row(), column, full);
    }
  });
}

__device__ void multiply_tile(int depth, Shared& shared, RingCursor<kStages>& cursor, Sums& sums) {
  const auto release = [&](int stage) {
    if (lane_index() < kClusterBlocks) shared.empty[stage].arrive_in(lane_index());
  };
  const int own_rows = group_index() * kBlockRows / kGroups;
  int previous = 0;
  pin(sums);
  for (int step = 0; step < depth; ++step, cursor.advance()) {
    shared.full[cursor.stage].wait(cursor.parity);
    const std::uint64_t left = describe<128>(shared.stages[cursor.stage].rows[own_rows]);
    const std::uint64_t right = describe<128>(shared.stages[cursor.stage].tokens);
    begin_products();
#pragma unroll
    for (int i = 0; i < kBoxColumns / 16; ++i) start_product<kTokens>(sums, left + 2 * i, right + 2 * i);
    commit_products();
    await_products<1>();
    if (step > 0) release(previous);
    previous = cursor.stage;
  }
  await_products();
  pin(sums);
  release(previous);
}

/// One of a lane's two rows; `rule` is null for padding. Four lanes share the row, and `eights` of its sums are tokens.
template <bool Tempered>
__device__ void summarise(const Head& op, const Softmax& softmax, const Sums& sums, int half, int row,
                          const Denoising* rule, int tile) {
  const int eights = min(kTokens, op.table.rows - tile * kTokens) / 8;
  float peak = -INFINITY;
  int place = 0;
#pragma unroll
  for (int i = 0; i < kTokens / 4; ++i) {
    if (i % 16 == 0 && i / 2 >= eights) break;
    const float logit = sums[i / 2].values[2 * half + i % 2];
    place = logit > peak ? i / 2 * 8 + i % 2 : place;
    peak = fmaxf(peak, logit);
  }
  const Token argmax =
      ranked_index(across_lanes<4>(rank_key(peak, tile * kTokens + place + lane_index() % 4 * 2), Max{}));
  const float top = sm80::finite_softcap(across_lanes<4>(peak, Max{}), op.softcap);
  const float sharpness = rule != nullptr ? kLog2E / rule->schedule : 0;
  const float sharpness_of_draw = rule != nullptr ? kLog2E * draw_sharpness(*rule) : 0;
  const float top_weight = sm80::plain_weight(top, sharpness);

  SoftmaxSums total;
  const auto weigh = [&](float logit) {
    const float exponent = sm80::finite_softcap(logit, op.softcap) - top;
    const float weight = power_of_two(exponent * sharpness);
    total.mass += fmaf(logit, 0, weight);  // NaN unless the logit is finite
    total.moment += weight * exponent;
    if constexpr (Tempered) total.draw_mass += power_of_two(exponent * sharpness_of_draw);
    return weight * top_weight;
  };
  const auto pair = [&](int eight) {
    const float first = weigh(sums[eight].values[2 * half]);
    return pack_bf16(first, weigh(sums[eight].values[2 * half + 1]));
  };
  auto* out = reinterpret_cast<uint4*>(softmax.weights + area(row, op.table.rows) + tile * kTokens) + lane_index() % 4;
#pragma unroll
  for (int i = 0; i < kTokens / 8; i += 4) {
    if (i % 8 == 0 && i >= eights) break;
    const uint4 words = transpose_words({pair(i), pair(i + 1), pair(i + 2), pair(i + 3)});
    if (rule != nullptr) out[i] = words;
  }
  total = {across_lanes<4>(total.mass, Sum{}), across_lanes<4>(total.moment, Sum{}) * sharpness / kLog2E,
           across_lanes<4>(Tempered ? total.draw_mass : total.mass, Sum{})};
  if (rule != nullptr && lane_index() % 4 == 0)
    softmax.summaries[area(row, softmax.tiles) + tile] = {argmax, top, total};
}

__device__ void consume(const Head& op, const Softmax& softmax, Shared& shared) {
  const int row = first_row() + 16 * warp_index() + lane_index() / 4;
  const auto rule_of = [&](int each) -> const Denoising* {
    const int segment = each < op.batch.shape.canvas_rows ? op.batch.rows[each].segment : kPadding;
    return segment == kPadding ? nullptr : &op.batch.segments[segment].denoising;
  };
  const Denoising* rules[] = {rule_of(row), rule_of(row + 8)};
  const auto is_tempered = [](const Denoising* rule) {
    return rule != nullptr && draws(*rule) && rule->temperature != 1;
  };
  const bool tempered = __any_sync(kAllLanes, static_cast<int>(is_tempered(rules[0]) || is_tempered(rules[1]))) != 0;
  RingCursor<kStages> cursor;
  for_own_tiles(softmax, [&](int tile) {
    Sums sums{};
    multiply_tile(op.table.columns / kBoxColumns, shared, cursor, sums);
#pragma unroll
    for (int half = 0; half < 2; ++half) {
      if (tempered) {
        summarise<true>(op, softmax, sums, half, row + 8 * half, rules[half], tile);
      } else {
        summarise<false>(op, softmax, sums, half, row + 8 * half, rules[half], tile);
      }
    }
  });
}

/// Blocks: clusters that share out the tiles, and runs of 256 rows.
__global__ void __launch_bounds__(kThreads, 1)
    logits_kernel(const __grid_constant__ Head op, const __grid_constant__ Softmax softmax) {
  extern __shared__ __align__(1024) uint4 memory[];
  auto& shared = *reinterpret_cast<Shared*>(memory);
  if (const int stage = thread_index(); stage < kStages) {
    shared.full[stage].init(1);
    shared.empty[stage].init(kClusterBlocks * kWarps);
    fence_async();
  }
  sync_cluster();
  await_inputs();
  if (group_index() == kGroups) {
    shrink_registers<40>();
    if (thread_index() % kGroupThreads == 0) produce(op, softmax, shared);
    sync_cluster();  // neither block may end while the other still signals it
  } else {
    grow_registers<232>();
    consume(op, softmax, shared);
    sync_cluster();
  }
}

/// Blocks: rows. A thread takes a run of tiles.
__global__ void __launch_bounds__(kSampleThreads, 2)
    sample_kernel(const Head op, const __grid_constant__ Softmax softmax) {
  await_inputs();
  const int row = block_x();
  if (op.batch.rows[row].segment == kPadding) return;
  const Segment& segment = op.batch.segments[op.batch.rows[row].segment];
  const Denoising& rule = segment.denoising;
  const int index = row - segment.first_row;
  const Summary* summaries = softmax.summaries + area(row, softmax.tiles);
  const int run = ceil_div(softmax.tiles, kSampleThreads);
  const int first = thread_index() * run;
  const int end = min(first + run, softmax.tiles);

  std::uint64_t best = 0;
  for (int tile = first; tile < end; ++tile) best = max(best, rank_key(summaries[tile].top, summaries[tile].argmax));
  const Token argmax = ranked_index(across_block(best, Max{}));
  const float top = summaries[argmax / kTokens].top;
  const auto sums_of = [&](int tile) {
    return tile < softmax.tiles ? sm80::about_top(summaries[tile].sums, summaries[tile].top - top, rule)
                                : SoftmaxSums{};
  };
  SoftmaxSums own;
  for (int tile = first; tile < end; ++tile) own = own + sums_of(tile);

  const SoftmaxSums total = sm80::sum_across_block(own);

  Token sample = argmax;
  if (draws(rule)) {
    float target = draw_point(rule, index) * total.draw_mass;
    int tile = run * sm80::pick_thread(own.draw_mass, target);
    tile = min(tile + pick(run, target, [&](int i) { return sums_of(tile + i).draw_mass; }), softmax.tiles - 1);
    // Within the tile, the stored weights stand in for the logits.
    const auto stored = [&](Token token) {
      return token < op.table.rows ? to_float(softmax.weights[area(row, op.table.rows) + token]) : 0;
    };
    const float weight =
        thread_index() >= kTokens
            ? 0
            : __powf(stored(tile * kTokens + thread_index()) / stored(summaries[tile].argmax), 1 / rule.temperature);
    target *= across_block(weight, Sum{}) / sums_of(tile).draw_mass;
    sample = tile * kTokens + sm80::pick_thread(weight, target);
  }
  if (thread_index() != 0) return;
  sm80::record_row(op.slots.rows(segment.slot)[index], total, argmax, sample, top);
  softmax.norms[row] = sm80::from_plain_scale(top, rule) / total.mass;
}

/// Lists the indices of the block's `count` highest rank keys, of which each thread has `own`.
template <class KeyOf>
__device__ void list_best(int count, int own, KeyOf key_of, int* indices) {
  std::uint64_t last = UINT64_MAX;
  for (int rank = 0; rank < count; ++rank) {
    std::uint64_t best = 0;
#pragma unroll 4
    for (int i = 0; i < own; ++i) {
      if (const std::uint64_t key = key_of(i); key < last) best = max(best, key);
    }
    last = across_block(best, Max{});
    if (thread_index() == 0) indices[rank] = ranked_index(last);
  }
  __syncthreads();
}

/// One warp's work.
__device__ float logit_of(const Head& op, int row, Token token) {
  float sum = 0;
#pragma unroll 8
  for (int column = 4 * lane_index(); column < op.table.columns; column += 4 * kWarpSize) {
    const float4 terms = load4(op.in + area(row, op.table.columns) + column) * load4(op.table.row(token) + column);
    sum += terms.x + terms.y + terms.z + terms.w;
  }
  return sm80::finite_softcap(across_lanes(sum, Sum{}), op.softcap);
}

/// Blocks: rows. The best tokens lie in as many best tiles. Their bf16 weights only tell them apart to 0.4%, so a few
/// more than wanted get their logits again, and are ordered by those.
__global__ void __launch_bounds__(kTokens) rank_kernel(const Head op, const __grid_constant__ Softmax softmax) {
  constexpr int kSpare = 4;
  __shared__ int tiles[kMaxAlternatives + kSpare];
  __shared__ Token tokens[kMaxAlternatives + kSpare];
  __shared__ float logits[kMaxAlternatives + kSpare];
  const int row = block_x();
  const int own_segment = op.batch.rows[row].segment;
  const int wanted = own_segment == kPadding ? 0 : op.batch.segments[own_segment].denoising.ranked_tokens;
  await_inputs();
  if (wanted == 0) return;
  const int count = wanted + kSpare;
  const int tile_count = min(count, softmax.tiles);
  const Summary* summaries = softmax.summaries + area(row, softmax.tiles);
  const auto tile_key = [&](int i) {
    const int tile = i * kTokens + thread_index();
    return tile < softmax.tiles ? rank_key(summaries[tile].top, tile) : 0;
  };
  list_best(tile_count, ceil_div(softmax.tiles, kTokens), tile_key, tiles);

  const Summary best = summaries[tiles[0]];
  const auto token_key = [&](int i) -> std::uint64_t {
    const Token token = tiles[i] * kTokens + thread_index();
    if (token >= op.table.rows) return 0;
    return rank_key(token == best.argmax ? INFINITY : to_float(softmax.weights[area(row, op.table.rows) + token]),
                    token);
  };
  list_best(count, tile_count, token_key, tokens);
  for (int i = warp_index(); i < count; i += kTokens / kWarpSize)
    logits[i] = i == 0 ? best.top : fminf(logit_of(op, row, tokens[i]), best.top);
  __syncthreads();

  const int own = thread_index();
  if (own >= count) return;
  int rank = own == 0 ? 0 : 1;  // the argmax stays first
  for (int i = 1; i < count && own > 0; ++i)
    rank += rank_key(logits[i], tokens[i]) > rank_key(logits[own], tokens[own]) ? 1 : 0;
  if (rank < wanted) sm80::ranked_of(op, row)[rank] = {tokens[own], logits[own]};
}

}  // namespace

void weigh_tokens(Queue& queue, const Head& op, Bf16* weights, float* norms) {
  const int rows = op.batch.shape.canvas_rows;
  const int tiles = ceil_div(op.table.rows, kTokens);
  const Softmax softmax{map_matrix(op.in, rows, op.table.columns, kBlockRows),
                        map_matrix(op.table.row(0), op.table.rows, op.table.columns, kTokens / kClusterBlocks),
                        tiles,
                        queue.scratch<Summary>(area(rows, tiles)),
                        weights,
                        norms};
  const dim3 blocks(kClusterBlocks * std::min(tiles, queue.multiprocessors() / kClusterBlocks),
                    ceil_div(rows, kClusterBlocks * kBlockRows));
  launch(queue, "head.logits", logits_kernel, {blocks, kThreads, sizeof(Shared), kClusterBlocks}, op, softmax);
  launch(queue, "head.sample", sample_kernel, {dim3(rows), kSampleThreads}, op, softmax);
  launch(queue, "head.rank", rank_kernel, {dim3(rows), kTokens}, op, softmax);
}

}  // namespace fresco::cuda::sm90
