// The head for rows that do not fit the plain scale (see launch/head_softmax.h), and so need their maximum first. A
// GEMM has left float32 logits in memory: [canvas rows][vocabulary]. The vocabulary is cut into tiles of 4,096 tokens,
// of which each thread holds 16.
//
//   max       Finds each tile's largest logit. A block takes a tile.
//   softmax   Fuses the softcap, the exponentials, which it stores as bf16, and each tile's sums. A block takes a tile.
//   sample    Gives a row's statistics and its draw, which picks a tile, then a thread's part of it, then a token. A
//             block takes a row.
//   top_k     Lists a row's most likely tokens, if its canvas asks for them. A block takes a row.
//
// The first two are bound by memory. The softcap keeps the logits' order, so maxima are found before it is applied.
#include "backend/cuda/device/softmax.cuh"
#include "backend/cuda/launch/launch.cuh"
#include "backend/cuda/sm80/kernels.h"

namespace fresco::cuda::sm80 {
namespace {

constexpr int kThreads = 256;
constexpr int kThreadTokens = 16;
constexpr int kTileTokens = kThreads * kThreadTokens;
constexpr int kMaxTiles = kMaxVocabulary / kTileTokens;

struct TiledLogits {
  StoredLogits stored;
  int tiles;
  SortKey* maxima;    ///< [row][tile]
  SoftmaxSums* sums;  ///< [row][tile]: relative to the row's maximum.

  [[nodiscard]] __device__ std::size_t at(int row, int tile) const {
    return area(row - stored.first_row, tiles) + tile;
  }
  [[nodiscard]] __device__ const float* of_row(int row, int vocabulary) const {
    return stored.values + area(row - stored.first_row, vocabulary);
  }

  /// Null for a row that these kernels leave alone.
  [[nodiscard]] __device__ const Segment* segment_of(const Head& op, int row) const {
    if (op.batch.rows[row].segment == kPadding) return nullptr;
    const Segment& segment = op.batch.segments[op.batch.rows[row].segment];
    return fits_plain_scale(op, segment.denoising) ? nullptr : &segment;
  }
};

/// An infinite logit becomes NaN, so that the row reports a failure.
__device__ float softcap(float logit, float cap) { return isfinite(logit) ? finite_softcap(logit, cap) : NAN; }

/// One tile of a row's logits, in the registers of a block.
class LogitTile {
 public:
  __device__ LogitTile(const Head& op, const TiledLogits& logits, int row, int tile)
      : first_token_(tile * kTileTokens + 4 * thread_index()), vocabulary_(op.table.rows) {
#pragma unroll
    for (int i = 0; i < kFloat4s; ++i) {
      values_[i] = token_at(i) < vocabulary_ ? load4(logits.of_row(row, vocabulary_) + token_at(i)) : float4{};
    }
  }

  /// Calls `visit(first token, four logits)` for the thread's part.
  template <class Visit>
  __device__ void for_each(Visit visit) const {
#pragma unroll
    for (int i = 0; i < kFloat4s; ++i) {
      if (token_at(i) < vocabulary_) visit(token_at(i), values_[i]);
    }
  }

  /// The largest key of the whole tile that is at most `limit`. The whole block must call it.
  [[nodiscard]] __device__ SortKey max_key(SortKey limit = UINT64_MAX) const {
    SortKey best = 0;
    const auto consider = [&](float logit, int token) {
      if (const SortKey key = sort_key(logit, token); key <= limit) best = max(best, key);
    };
    for_each([&](int token, float4 logits) {
      consider(logits.x, token);
      consider(logits.y, token + 1);
      consider(logits.z, token + 2);
      consider(logits.w, token + 3);
    });
    return block_reduce(best, Max{});
  }

 private:
  static constexpr int kFloat4s = kThreadTokens / 4;
  [[nodiscard]] __device__ int token_at(int i) const { return first_token_ + 4 * kThreads * i; }

  int first_token_;
  int vocabulary_;
  float4 values_[kFloat4s];
};

/// The largest of a row's tile maxima. Every warp finds it for itself.
__device__ SortKey row_max_key(const TiledLogits& logits, int row) {
  SortKey best = 0;
  for (int tile = lane_index(); tile < logits.tiles; tile += kWarpSize) {
    best = max(best, logits.maxima[logits.at(row, tile)]);
  }
  return warp_reduce(best, Max{});
}

/// The grid is [tiles][rows].
__global__ void __launch_bounds__(kThreads) max_kernel(const Head op, const TiledLogits logits) {
  await_inputs();
  const int row = logits.stored.first_row + block_y();
  if (logits.segment_of(op, row) == nullptr) return;
  const SortKey best = LogitTile(op, logits, row, block_x()).max_key();
  if (thread_index() == 0) logits.maxima[logits.at(row, block_x())] = best;
}

/// The grid is [tiles][rows].
__global__ void __launch_bounds__(kThreads) softmax_kernel(const Head op, const TiledLogits logits, Bf16* exps) {
  await_inputs();
  const int row = logits.stored.first_row + block_y();
  const LogitTile tile(op, logits, row, block_x());
  const Segment* segment = logits.segment_of(op, row);
  if (segment == nullptr) return;
  const Denoising& rule = segment->denoising;
  const float sharpness = kLog2E / rule.schedule;
  const float sharpness_of_draw = kLog2E * draw_sharpness(rule);
  const float max_logit = softcap(value_of(row_max_key(logits, row)), op.softcap);

  SoftmaxSums sums;
  // Adds a logit to the sums, and returns what is stored for it.
  const auto add = [&](float logit) {
    const float gap = softcap(logit, op.softcap) - max_logit;
    const float exponential = fast_exp2(gap * sharpness);
    sums = sums + SoftmaxSums{exponential, exponential * gap, fast_exp2(gap * sharpness_of_draw)};
    return exponential;
  };
  tile.for_each([&](int token, float4 four) {
    store4(exps + area(row, op.table.rows) + token, {add(four.x), add(four.y), add(four.z), add(four.w)});
  });

  sums = block_sum(sums);
  if (thread_index() != 0) return;
  sums.moment /= rule.schedule;
  logits.sums[logits.at(row, block_x())] = sums;
}

__global__ void __launch_bounds__(kThreads) sample_kernel(const Head op, const TiledLogits logits, float* normalisers) {
  __shared__ float tile_masses[kMaxTiles];
  static_assert(sizeof tile_masses < kStaticSharedBytes);
  await_inputs();
  const int row = logits.stored.first_row + block_x();
  const Segment* segment = logits.segment_of(op, row);
  if (segment == nullptr) return;
  const Denoising& rule = segment->denoising;
  const int index = row - segment->first_row;
  const float* values = logits.of_row(row, op.table.rows);

  const SortKey best = row_max_key(logits, row);
  const Token argmax = index_of(best);
  const float max_logit = softcap(value_of(best), op.softcap);

  SoftmaxSums total;
  for (int tile = thread_index(); tile < logits.tiles; tile += kThreads) {
    const SoftmaxSums sums = logits.sums[logits.at(row, tile)];
    tile_masses[tile] = sums.draw_mass;
    total = total + sums;
  }
  total = block_sum(total);

  Token sample = argmax;
  if (draws(rule)) {
    const float sharpness = draw_sharpness(rule);
    const auto mass_of = [&](int token) {
      return token < op.table.rows ? __expf((softcap(values[token], op.softcap) - max_logit) * sharpness) : 0;
    };
    // `sample` moves to the first token of the picked tile, then to that of the picked thread, then to the draw.
    float target = draw_point(rule, index) * total.draw_mass;
    sample = kTileTokens * pick(logits.tiles, target, [&](int tile) { return tile_masses[tile]; });
    float thread_mass = 0;
#pragma unroll
    for (int i = 0; i < kThreadTokens; ++i) thread_mass += mass_of(sample + thread_index() * kThreadTokens + i);
    sample += kThreadTokens * pick_thread(thread_mass, target);
    if (thread_index() != 0) return;
    sample += pick(kThreadTokens, target, [&](int i) { return mass_of(sample + i); });
  }

  if (thread_index() != 0) return;
  record_row(op.slots.rows(segment->slot)[index], total, argmax, sample, max_logit);
  normalisers[row] = 1 / total.mass;
}

/// Each round takes the largest of the tiles' maxima, and replaces it with the next largest key of its tile.
__global__ void __launch_bounds__(kThreads) top_k_kernel(const Head op, const TiledLogits logits) {
  await_inputs();
  const int row = logits.stored.first_row + block_x();
  const Segment* segment = logits.segment_of(op, row);
  if (segment == nullptr) return;
  for (int place = 0; place < segment->denoising.ranked_tokens; ++place) {
    const SortKey best = row_max_key(logits, row);
    const Token token = index_of(best);
    const int tile = token / kTileTokens;
    const SortKey next_best = LogitTile(op, logits, row, tile).max_key(best - 1);
    if (thread_index() == 0) {
      ranked_tokens_of(op, row)[place] = {token, softcap(value_of(best), op.softcap)};
      logits.maxima[logits.at(row, tile)] = next_best;
    }
    __syncthreads();
  }
}

}  // namespace

void softmax_and_sample(Queue& queue, const Head& op, const StoredLogits& logits, const HeadSoftmax& softmax) {
  const int rows = logits.rows;
  const int tiles = ceil_div(op.table.rows, kTileTokens);
  const TiledLogits tiled{.stored = logits,
                          .tiles = tiles,
                          .maxima = queue.scratch<SortKey>(area(rows, tiles)),
                          .sums = queue.scratch<SoftmaxSums>(area(rows, tiles))};
  const LaunchConfig by_tile{dim3(tiles, rows), kThreads};
  const LaunchConfig by_row{dim3(rows), kThreads};
  launch(queue, "head.max", max_kernel, by_tile, op, tiled);
  launch(queue, "head.softmax", softmax_kernel, by_tile, op, tiled, softmax.exps);
  launch(queue, "head.sample", sample_kernel, by_row, op, tiled, softmax.normalisers);
  launch(queue, "head.top_k", top_k_kernel, by_row, op, tiled);
}

}  // namespace fresco::cuda::sm80
