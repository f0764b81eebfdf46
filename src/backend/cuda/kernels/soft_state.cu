// The end of the head. Self-conditioning feeds each canvas row's expected embedding to the next step, and these kernels
// store it in the canvas's slot: [slot][canvas length][hidden].
//
//   list     lists the rows that are not certain. The GEMM of the softmax and the embedding table needs only those.
//   store    sums and normalises the splits of that GEMM, or takes a certain row's top token. It is bound by latency.
//   gather   replaces that GEMM with a sum over the few likely tokens. It is bound by reading the softmax.
//
// In the last two, a block takes one row, and a thread four channels.
#include "backend/cuda/device/numbers.cuh"
#include "backend/cuda/device/threads.cuh"
#include "backend/cuda/kernels/kernels.h"
#include "backend/cuda/launch/launch.cuh"

namespace fresco::cuda {
namespace {

constexpr int kMaxLikelyTokens = 1024;
static_assert(kMaxLikelyTokens * kLeastSparseProbability > 1.01F, "The likely tokens fit, even after rounding.");
static_assert(kMaxHidden / 4 <= kMaxBlockThreads, "A block covers a row.");

__device__ bool is_padding(const Head& op) { return op.batch.rows[block_x()].segment == kPadding; }

__device__ void store_channels(const Head& op, float4 soft_embedding, float normaliser) {
  const Segment& segment = op.batch.segments[op.batch.rows[block_x()].segment];
  const int state_row = segment.slot * op.slots.length + block_x() - segment.first_row;
  store4(op.soft_state + area(state_row, op.table.columns) + 4 * thread_index(),
         soft_embedding * (op.soft_scale * normaliser));
}

__device__ const CanvasRow& state_of(const Head& op, int row) {
  const Segment& segment = op.batch.segments[op.batch.rows[row].segment];
  return op.slots.rows(segment.slot)[row - segment.first_row];
}

__global__ void list_kernel(const Head op, const RowList list) {
  await_inputs();
  const int row = block_x() * thread_count() + thread_index();
  if (row >= op.batch.shape.canvas_rows || op.batch.rows[row].segment == kPadding) return;
  const bool is_certain = state_of(op, row).confidence >= kCertainProbability;
  const int place = is_certain ? RowList::kUnlisted : atomicAdd(list.count, 1);
  list.places[row] = place;
  if (!is_certain) list.rows[place] = row;
}

__global__ void store_kernel(const Head op, const PlainGemm gemm, const float* normalisers) {
  await_inputs();
  if (is_padding(op)) return;
  const int row = block_x();
  const int place = gemm.listed.places != nullptr ? gemm.listed.places[row] : row;
  if (place == RowList::kUnlisted)
    return store_channels(op, load4(op.table.row(state_of(op, row).argmax) + 4 * thread_index()), 1);
  float4 soft_embedding{};
#pragma unroll 8
  for (int split = 0; split < kMaxPlainSplits; ++split) {
    const float* part = gemm.float_out + area(split * gemm.rows + place, op.table.columns);
    if (split < gemm.splits) soft_embedding = soft_embedding + load4(part + 4 * thread_index());
  }
  store_channels(op, soft_embedding, normalisers[row]);
}

__global__ void gather_kernel(const Head op, const Bf16* all_exps, const float* normalisers) {
  __shared__ Token found[kMaxLikelyTokens];
  __shared__ Token sorted[kMaxLikelyTokens];
  __shared__ int found_count;
  static_assert(sizeof found + sizeof sorted < kStaticSharedBytes);
  if (thread_index() == 0) found_count = 0;
  __syncthreads();
  await_inputs();
  if (is_padding(op)) return;
  const Bf16* exps = all_exps + area(block_x(), op.table.rows);
  const float normaliser = normalisers[block_x()];

  // Find the likely tokens. Only a broken softmax could have too many, and then the index wraps around.
#pragma unroll 4
  for (Token first = 4 * thread_index(); first < op.table.rows; first += 4 * thread_count()) {
    if (abs_max(load4(exps + first)) * normaliser < kLeastSparseProbability) continue;
    for (Token token = first; token < first + 4; ++token) {
      const bool is_likely = to_float(exps[token]) * normaliser >= kLeastSparseProbability;
      if (is_likely) found[atomicAdd(&found_count, 1) % kMaxLikelyTokens] = token;
    }
  }
  __syncthreads();

  // Sort them by id, so that the sum does not depend on the order of the atomics.
  const int count = min(found_count, kMaxLikelyTokens);
  for (int i = thread_index(); i < count; i += thread_count()) {
    int place = 0;
    for (int other = 0; other < count; ++other) place += found[other] < found[i] ? 1 : 0;
    sorted[place] = found[i];
  }
  __syncthreads();

  float4 soft_embedding{};
#pragma unroll 4
  for (int i = 0; i < count; ++i) {
    const Token token = sorted[i];
    soft_embedding = soft_embedding + load4(op.table.row(token) + 4 * thread_index()) * to_float(exps[token]);
  }
  store_channels(op, soft_embedding, normaliser);
}

LaunchConfig block_for_each_row(const Head& op) { return {dim3(op.batch.shape.canvas_rows), op.table.columns / 4}; }

}  // namespace

RowList list_uncertain_rows(Queue& queue, const Head& op) {
  constexpr int kThreads = 256;
  const int rows = op.batch.shape.canvas_rows;
  const RowList list{queue.counters(1), queue.scratch<int>(rows), queue.scratch<int>(rows)};
  launch(queue, "head.list", list_kernel, {dim3(ceil_div(rows, kThreads)), kThreads}, op, list);
  return list;
}

void store_soft_state(Queue& queue, const Head& op, const PlainGemm& gemm, const float* normalisers) {
  launch(queue, "head.soft_state", store_kernel, block_for_each_row(op), op, gemm, normalisers);
}

void gather_soft_state(Queue& queue, const Head& op, const HeadSoftmax& softmax) {
  launch(queue, "head.soft_gather", gather_kernel, block_for_each_row(op), op, softmax.exps, softmax.normalisers);
}

}  // namespace fresco::cuda
