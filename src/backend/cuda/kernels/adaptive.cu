// The head's extra steps for adaptive canvases, whose schedule depends on their own logits (see `adapt_schedule`). The
// head's other kernels know nothing of this. They read a copy of the segments, with the schedules that they should use.
//
//   untemper   Makes that copy for the first softmax. A thread takes a segment.
//   adapt      Chooses each schedule, and makes the copy for the second softmax. A block takes a segment.
//   retemper   Raises the stored exponentials to the power of 1 / schedule, which spares a second GEMM. A quad takes
//   one
//              tile of one row. It is bound by memory.
//
// A copy is not part of the uploaded batch, so a kernel that directly follows its making must await it.
#include "backend/cuda/device/softmax_epilogue.cuh"
#include "backend/cuda/kernels/kernels.h"
#include "backend/cuda/launch/launch.cuh"

namespace fresco::cuda {
namespace {

constexpr int kThreads = 256;
constexpr int kBlockTiles = kThreads / kQuadLanes;
constexpr int kLaneTokens = 8;
constexpr int kQuadTokens = kQuadLanes * kLaneTokens;
static_assert(kVocabularyGranule % kQuadTokens == 0, "A quad's load never passes the end of a tile.");

__device__ bool is_adaptive_canvas(const Segment& segment) {
  return segment.kind == SegmentKind::canvas && is_adaptive(segment.denoising);
}

__global__ void __launch_bounds__(kThreads) untemper_kernel(const BatchView batch, Segment* copy) {
  await_inputs();
  const int index = block_x() * kThreads + thread_index();
  if (index >= batch.shape.segments) return;
  Segment segment = batch.segments[index];
  if (is_adaptive_canvas(segment)) segment.denoising = {.schedule = 1, .temperature = 0};
  segment.denoising.ranked_tokens = 0;
  copy[index] = segment;
}

__global__ void __launch_bounds__(kThreads) adapt_kernel(const Head op, Segment* copy) {
  __shared__ CanvasRow shared_rows[kThreads];
  static_assert(sizeof shared_rows <= kStaticSharedBytes);
  Segment segment = op.batch.segments[block_x()];
  await_inputs();
  if (is_adaptive_canvas(segment)) {
    // One thread reads all rows, so they are copied to shared memory if they fit.
    const bool fits = segment.length <= kThreads;
    CanvasRow* rows = op.slots.rows(segment.slot);
    for (int i = thread_index(); i < segment.length; i += kThreads) {
      rows[i].untempered_entropy = rows[i].entropy;
      if (fits) shared_rows[i] = rows[i];
    }
    __syncthreads();
    if (thread_index() != 0) return;
    CanvasStatus& status = op.slots.status(segment.slot);
    adapt_schedule(segment.denoising, fits ? shared_rows : rows, segment.length, status);
    segment.denoising.schedule = status.schedule;
  }
  if (thread_index() == 0) copy[block_x()] = segment;
}

/// The grid is [runs of tiles][rows].
__global__ void __launch_bounds__(kThreads) retemper_kernel(const Head op, const __grid_constant__ FusedHead head) {
  await_inputs();
  const int row = block_y();
  const Denoising* rule = fused_rule_of(op, op.batch.rows[row].segment);
  if (rule == nullptr || !is_adaptive(*rule)) return;

  // A quad past the last tile has no tokens, but still takes part in its warp's shuffles.
  const int tile = block_x() * kBlockTiles + thread_index() / kQuadLanes;
  const int end = min((tile + 1) * head.tile_tokens, op.table.rows);
  TileSummary* summaries = head.summaries + area(row, head.tiles);
  Bf16* exps = head.softmax.exps + area(row, op.table.rows);
  const bool has_tile = tile < head.tiles;
  const TileSummary untempered = has_tile ? summaries[tile] : TileSummary{};
  const float top_exponent = has_tile ? __log2f(to_float(exps[untempered.argmax])) : 0;
  __syncwarp();  // Another lane of the quad overwrites that exponential.

  const float sharpness = 1 / rule->schedule;
  const float sharpness_of_draw = draw_sharpness(*rule);
  const float stored_scale = plain_exp(untempered.max_logit, kLog2E * sharpness);
  SoftmaxSums sums;
  // Adds a token to the sums, and returns what is stored for it. The exponents here have base 2.
  const auto add = [&](float stored) {
    const float gap = __fsub_rn(__log2f(stored), top_exponent);
    const float exponential = fast_exp2(gap * sharpness);
    sums = sums + SoftmaxSums{exponential, exponential * gap, fast_exp2(gap * sharpness_of_draw)};
    return exponential * stored_scale;
  };
  const auto add_four = [&](float4 four) { return float4{add(four.x), add(four.y), add(four.z), add(four.w)}; };
  const int first = tile * head.tile_tokens + lane_index() % kQuadLanes * kLaneTokens;
  for (int token = first; token < end; token += kQuadTokens) {
    const Float8 stored = load8(exps + token);
    store8(exps + token, {add_four(stored.low), add_four(stored.high)});
  }

  // A logit that was not finite has made the untempered mass NaN, which must stay so.
  const SoftmaxSums total{.mass = fmaf(untempered.sums.mass, 0, quad_reduce(sums.mass, Sum{})),
                          .moment = quad_reduce(sums.moment, Sum{}) * sharpness / kLog2E,
                          .draw_mass = quad_reduce(sums.draw_mass, Sum{})};
  if (has_tile && lane_index() % kQuadLanes == 0) summaries[tile] = {untempered.argmax, untempered.max_logit, total};
}

}  // namespace

Head untemper(Queue& queue, const Head& op) {
  const int segments = op.batch.shape.segments;
  auto* copy = queue.scratch<Segment>(segments);
  launch(queue, "head.untemper", untemper_kernel, {dim3(ceil_div(segments, kThreads)), kThreads}, op.batch, copy);
  Head untempered = op;
  untempered.batch.segments = copy;
  untempered.batch.shape.has_warm_canvas = true;
  return untempered;
}

Head adapt_schedules(Queue& queue, const Head& op) {
  const int segments = op.batch.shape.segments;
  auto* copy = queue.scratch<Segment>(segments);
  launch(queue, "head.adapt", adapt_kernel, {dim3(segments), kThreads}, op, copy);
  Head adapted = op;
  adapted.batch.segments = copy;
  return adapted;
}

void retemper(Queue& queue, const Head& op, const FusedHead& head) {
  const LaunchConfig config{.blocks = dim3(ceil_div(head.tiles, kBlockTiles), op.batch.shape.canvas_rows),
                            .threads = kThreads,
                            .starts_early = false};
  launch(queue, "head.retemper", retemper_kernel, config, op, head);
}

}  // namespace fresco::cuda
