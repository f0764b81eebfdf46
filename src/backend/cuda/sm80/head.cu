// From logits to a canvas's next state. A row's logits are cut into chunks of 4,096:
//
//   peaks     each chunk's top logit, only where the weights must be scaled by the row's
//   weigh     the softcap, the softmax weights as bf16 for self-conditioning, and each chunk's top and sums
//   sample    a row's statistics, and its draw, which picks a chunk, then a thread's share of it, then a token
//   rank      a row's most likely tokens, if the canvas asks for them
//
// The first two are bound by memory. The softcap keeps the logits' order, so the top is found before it.
#include "backend/cuda/device/softmax.cuh"
#include "backend/cuda/kernels/kernels.h"

namespace fresco::cuda::sm80 {
namespace {

constexpr int kThreads = 256;
constexpr int kThreadTokens = 16;
constexpr int kChunkTokens = kThreads * kThreadTokens;
constexpr int kMaxChunks = kMaxVocabulary / kChunkTokens;

struct Logits {
  const float* values;  // [row][token]
  int chunks;
  std::uint64_t* peaks;  // [row][chunk]
  SoftmaxSums* sums;     // [row][chunk]; about the chunk's top on the plain scale, else about the row's
  bool plain_scale;
};

__device__ float softcap(float logit, float cap) { return isfinite(logit) ? finite_softcap(logit, cap) : NAN; }

/// A thread's part of a chunk.
class OwnLogits {
 public:
  __device__ OwnLogits(const Head& op, const Logits& logits, int row, int chunk)
      : first_(chunk * kChunkTokens + 4 * thread_index()), end_(op.table.rows) {
#pragma unroll
    for (int i = 0; i < kFours; ++i)
      values_[i] = token_at(i) < end_ ? load4(logits.values + area(row, end_) + token_at(i)) : float4{};
  }

  /// Calls `visit(token, four logits)`.
  template <class Visit>
  __device__ void for_each(Visit visit) const {
#pragma unroll
    for (int i = 0; i < kFours; ++i) {
      if (token_at(i) < end_) visit(token_at(i), values_[i]);
    }
  }

  /// The highest of the whole chunk's rank keys that is at most `limit`.
  [[nodiscard]] __device__ std::uint64_t best(std::uint64_t limit = UINT64_MAX) const {
    std::uint64_t best = 0;
    const auto consider = [&](float logit, int token) {
      if (const std::uint64_t key = rank_key(logit, token); key <= limit) best = max(best, key);
    };
    for_each([&](int token, float4 four) {
      consider(four.x, token);
      consider(four.y, token + 1);
      consider(four.z, token + 2);
      consider(four.w, token + 3);
    });
    return across_block(best, Max{});
  }

 private:
  static constexpr int kFours = kThreadTokens / 4;
  [[nodiscard]] __device__ int token_at(int i) const { return first_ + 4 * kThreads * i; }

  int first_;
  int end_;
  float4 values_[kFours];
};

/// The rank key of a row's top. Every warp finds it for itself.
__device__ std::uint64_t best_of_row(const Logits& logits, int row) {
  std::uint64_t best = 0;
  for (int chunk = lane_index(); chunk < logits.chunks; chunk += kWarpSize) {
    best = max(best, logits.peaks[area(row, logits.chunks) + chunk]);
  }
  return across_lanes(best, Max{});
}

/// Blocks: chunks, rows.
__global__ void __launch_bounds__(kThreads) peaks_kernel(const Head op, const Logits logits) {
  await_inputs();
  if (op.batch.rows[block_y()].segment == kPadding) return;
  const std::uint64_t best = OwnLogits(op, logits, block_y(), block_x()).best();
  if (thread_index() == 0) logits.peaks[area(block_y(), logits.chunks) + block_x()] = best;
}

/// Blocks: chunks, rows.
__global__ void __launch_bounds__(kThreads) weigh_kernel(const Head op, const Logits logits, Bf16* weights) {
  await_inputs();
  const int row = block_y();
  const OwnLogits own(op, logits, row, block_x());
  if (op.batch.rows[row].segment == kPadding) return;
  const Denoising& rule = op.batch.segments[op.batch.rows[row].segment].denoising;
  const float sharpness = kLog2E / rule.schedule;
  const float sharpness_of_draw = kLog2E * draw_sharpness(rule);
  const std::uint64_t best = logits.plain_scale ? own.best() : best_of_row(logits, row);
  const float top = softcap(ranked_value(best), op.softcap);
  const float top_weight = logits.plain_scale ? plain_weight(top, sharpness) : 1;

  SoftmaxSums sums;
  const auto weigh = [&](float logit) {
    const float gap = softcap(logit, op.softcap) - top;
    const float weight = power_of_two(gap * sharpness);
    sums = sums + SoftmaxSums{weight, weight * gap, power_of_two(gap * sharpness_of_draw)};
    return weight * top_weight;
  };
  own.for_each([&](int token, float4 four) {
    store4(weights + area(row, op.table.rows) + token, {weigh(four.x), weigh(four.y), weigh(four.z), weigh(four.w)});
  });
  sums = sum_across_block(sums);
  if (thread_index() != 0) return;
  sums.moment /= rule.schedule;
  logits.sums[area(row, logits.chunks) + block_x()] = sums;
  if (logits.plain_scale) logits.peaks[area(row, logits.chunks) + block_x()] = best;
}

/// Blocks: rows.
__global__ void __launch_bounds__(kThreads) sample_kernel(const Head op, const Logits logits, float* norms) {
  __shared__ float chunk_masses[kMaxChunks];

  await_inputs();
  const int row = block_x();
  if (op.batch.rows[row].segment == kPadding) return;
  const Segment& segment = op.batch.segments[op.batch.rows[row].segment];
  const int index = row - segment.first_row;
  const float* values = logits.values + area(row, op.table.rows);

  const std::uint64_t best = best_of_row(logits, row);
  const Token argmax = ranked_index(best);
  const float top = softcap(ranked_value(best), op.softcap);

  SoftmaxSums total;
  for (int chunk = thread_index(); chunk < logits.chunks; chunk += kThreads) {
    const std::size_t at = area(row, logits.chunks) + chunk;
    const float gap = logits.plain_scale ? softcap(ranked_value(logits.peaks[at]), op.softcap) - top : 0;
    const SoftmaxSums sums = about_top(logits.sums[at], gap, segment.denoising);
    chunk_masses[chunk] = sums.draw_mass;
    total = total + sums;
  }
  total = sum_across_block(total);

  Token sample = argmax;
  if (draws(segment.denoising)) {
    const float sharpness = draw_sharpness(segment.denoising);
    const auto weight = [&](int token) {
      return token < op.table.rows ? __expf((softcap(values[token], op.softcap) - top) * sharpness) : 0;
    };
    float target = draw_point(segment.denoising, index) * total.draw_mass;
    sample = kChunkTokens * pick(logits.chunks, target, [&](int chunk) { return chunk_masses[chunk]; });
    float mass = 0;
#pragma unroll
    for (int i = 0; i < kThreadTokens; ++i) mass += weight(sample + thread_index() * kThreadTokens + i);
    sample += kThreadTokens * pick_thread(mass, target);
    if (thread_index() != 0) return;
    sample += pick(kThreadTokens, target, [&](int i) { return weight(sample + i); });
  }
  if (thread_index() != 0) return;
  record_row(op.slots.rows(segment.slot)[index], total, argmax, sample, top);
  norms[row] = (logits.plain_scale ? from_plain_scale(top, segment.denoising) : 1) / total.mass;
}

/// Blocks: rows. Takes the best of the chunks' peaks, and finds that chunk's next best, as often as is asked.
__global__ void __launch_bounds__(kThreads) rank_kernel(const Head op, const Logits logits) {
  await_inputs();
  const int row = block_x();
  if (op.batch.rows[row].segment == kPadding) return;
  const Segment& segment = op.batch.segments[op.batch.rows[row].segment];
  for (int rank = 0; rank < segment.denoising.ranked_tokens; ++rank) {
    const std::uint64_t best = best_of_row(logits, row);
    const Token token = ranked_index(best);
    const int chunk = token / kChunkTokens;
    const std::uint64_t next = OwnLogits(op, logits, row, chunk).best(best - 1);
    if (thread_index() == 0) {
      ranked_of(op, row)[rank] = {token, softcap(ranked_value(best), op.softcap)};
      logits.peaks[area(row, logits.chunks) + chunk] = next;
    }
    __syncthreads();
  }
}

/// Blocks: segments.
__global__ void __launch_bounds__(kThreads) accept_kernel(const Accept op) {
  __shared__ CanvasRow copy[kThreads];  // the rules read every row for each row
  const Segment segment = op.batch.segments[block_x()];
  await_inputs();
  if (segment.kind != SegmentKind::canvas) return;
  const Denoising& rule = segment.denoising;
  CanvasRow* stored = op.slots.rows(segment.slot);
  const auto settle = [&](CanvasRow* rows) {
    for (int i = thread_index(); i < segment.length; i += kThreads)
      rows[i].accepted = is_accepted(rule, rows, segment.length, i);
    __syncthreads();
    if (thread_index() == 0) judge(rule, rows, segment.length, op.slots.status(segment.slot));
    __syncthreads();
    for (int i = thread_index(); i < segment.length; i += kThreads) {
      advance(rule, rows[i], i, input_token(op.batch, op.slots, segment, i), op.vocabulary);
      stored[i] = rows[i];
    }
  };
  if (segment.length > kThreads) return settle(stored);
  if (thread_index() < segment.length) copy[thread_index()] = stored[thread_index()];
  __syncthreads();
  settle(copy);
}

}  // namespace

void summarise_logits(Queue& queue, const Head& op, const float* logits, Bf16* weights, float* norms) {
  const int rows = op.batch.shape.canvas_rows;
  const int chunks = ceil_div(op.table.rows, kChunkTokens);
  const Logits chunked{logits, chunks, queue.scratch<std::uint64_t>(area(rows, chunks)),
                       queue.scratch<SoftmaxSums>(area(rows, chunks)), has_plain_scale(op)};
  if (!chunked.plain_scale) launch(queue, "head.peaks", peaks_kernel, {dim3(chunks, rows), kThreads}, op, chunked);
  launch(queue, "head.weigh", weigh_kernel, {dim3(chunks, rows), kThreads}, op, chunked, weights);
  launch(queue, "head.sample", sample_kernel, {dim3(rows), kThreads}, op, chunked, norms);
  launch(queue, "head.rank", rank_kernel, {dim3(rows), kThreads}, op, chunked);
}

void accept(Queue& queue, const Accept& op) {
  launch(queue, "accept", accept_kernel, {dim3(op.batch.shape.segments), kThreads}, op);
}

}  // namespace fresco::cuda::sm80
