// The vision tower's own kernels.
//
// Tensor cores take channels 16 at a time, so heads of 72 are padded with zeros. They are stored [head][patch][88]:
// a tile is then one contiguous copy, and its rows fall into different banks. Attention is bound by shared memory.
#include "backend/cuda/device/flash.cuh"
#include "backend/cuda/kernels/kernels.h"

namespace fresco::cuda::sm80 {
namespace {

constexpr int kChannels = round_up(kPatchHeadSize, 16);
constexpr int kStride = kChannels + kChunk;
constexpr int kTileKeys = 64;
constexpr int kWarps = 6;  // at the usual 2,304 patches and 16 heads, three blocks for each of an H100's SMs
constexpr int kThreads = kWarps * kWarpSize;
constexpr int kRotateWarps = 8;

/// Queries, keys and values, one after the other.
struct Heads {
  Bf16* data;
  int rows;

  [[nodiscard]] __device__ Bf16* at(int head, int patch) const { return data + area(head * rows + patch, kStride); }
};

/// Blocks: patches.
__global__ void cut_patches_kernel(const CutPatches op) {
  await_inputs();
  const PatchGrid grid = *op.grid;
  const int patch = block_x();
  if (patch >= grid.patches()) return;
  for (int i = 4 * thread_index(); i < kPatchValues; i += 4 * thread_count()) {
    const uchar4 bytes = *reinterpret_cast<const uchar4*>(op.pixels + grid.pixel_offset(patch, i));
    const float4 values = make_float4(bytes.x, bytes.y, bytes.z, bytes.w);
    store4(op.patches + area(patch, kPatchValues) + i, values * (2.0F / 255) - float4{1, 1, 1, 1});
  }
  const int hidden = op.position_table.columns;
  const Bf16* by_column = op.position_table.row(patch % grid.columns);
  const Bf16* by_row = op.position_table.row(op.position_table.rows / 2 + patch / grid.columns);
  for (int i = 4 * thread_index(); i < hidden; i += 4 * thread_count()) {
    store4(op.positions + area(patch, hidden) + i, load4(by_column + i) + load4(by_row + i));
  }
}

/// Blocks: patches. A warp takes a head, and a lane every 32nd channel.
__global__ void __launch_bounds__(kRotateWarps* kWarpSize)
    rotate_patches_kernel(const PatchAttention op, const Heads heads) {
  constexpr int kParts = ceil_div(kStride, kWarpSize);
  __shared__ float2 turns[kPatchHeadSize];
  await_inputs();
  const PatchGrid grid = *op.grid;
  const int patch = block_x();
  if (patch >= grid.patches()) return;
  if (const int i = thread_index(); i < kPatchHeadSize) {
    const PatchTurn turn(grid, patch, i);
    sincosf(static_cast<float>(turn.position) * op.frequencies[turn.frequency], &turns[i].y, &turns[i].x);
  }
  __syncthreads();

  int partners[kParts];
#pragma unroll
  for (int part = 0; part < kParts; ++part)
    partners[part] = PatchTurn(grid, patch, part * kWarpSize + lane_index()).partner;
#pragma unroll 2
  for (int head = warp_index(); head < 3 * op.heads; head += kRotateWarps) {
    const float* in = op.qkv + area(patch * 3 * op.heads + head, kPatchHeadSize);
    const float* gain = head < op.heads ? op.query_norm : op.key_norm;
    float values[kParts]{};
    float sum = 0;
#pragma unroll
    for (int part = 0; part < kParts; ++part) {
      const int i = part * kWarpSize + lane_index();
      if (i >= kPatchHeadSize) continue;
      values[part] = in[i];
      sum += values[part] * values[part];
      if (head >= 2 * op.heads) continue;
      values[part] = values[part] * gain[i] * turns[i].x + in[partners[part]] * gain[partners[part]] * turns[i].y;
    }
    const float factor = norm_factor(across_lanes(sum, Sum{}), kPatchHeadSize, op.epsilon);
    auto* out = reinterpret_cast<__nv_bfloat16*>(heads.at(head, patch));
#pragma unroll
    for (int part = 0; part < kParts; ++part) {
      if (const int i = part * kWarpSize + lane_index(); i < kStride) out[i] = __float2bfloat16(values[part] * factor);
    }
  }
}

/// Rows from `valid` on become zeros.
__device__ void load_tile(Bf16* tile, const Bf16* from, int valid) {
  for (int i = thread_index() * kChunk; i < kTileKeys * kStride; i += kThreads * kChunk) {
    const bool inside = i < valid * kStride;
    copy_async(tile + i, inside ? from + i : from, inside);
  }
}

/// Blocks: query tiles, heads.
__global__ void __launch_bounds__(kThreads, 3) attend_patches_kernel(const PatchAttention op, const Heads heads) {
  alignas(16) __shared__ Bf16 keys[2][kTileKeys * kStride];
  alignas(16) __shared__ Bf16 values[2][kTileKeys * kStride];
  await_inputs();
  using Warp = FlashWarp<kChannels, kTileKeys>;
  const int patches = op.grid->patches();
  const int head = block_y();
  if (block_x() * kWarps * kWarpQueries >= patches) return;
  const auto own_patch = [&](int half) {
    return (block_x() * kWarps + warp_index()) * kWarpQueries + Warp::own_query(half);
  };
  const auto prefetch = [&](int tile) {
    if (const int first = tile * kTileKeys; first < patches) {
      load_tile(keys[tile % 2], heads.at(op.heads + head, first), patches - first);
      load_tile(values[tile % 2], heads.at(2 * op.heads + head, first), patches - first);
    }
    commit_copies();
  };

  prefetch(0);
  Warp warp;
#pragma unroll
  for (int half = 0; half < 2; ++half) {
    warp.visible[half] = {0, patches};
    if (own_patch(half) < patches) warp.load_query(half, heads.at(head, own_patch(half)));
  }
  for (int tile = 0; tile * kTileKeys < patches; ++tile) {
    await_copies<0>();
    prefetch(tile + 1);
    Warp::Scores scores{};
    warp.score(keys[tile % 2], kStride, scores);
    warp.continue_softmax(scores, tile * kTileKeys);
    warp.add_values(values[tile % 2], kStride, scores);
  }

#pragma unroll
  for (int half = 0; half < 2; ++half) {
    const float factor = 1 / warp.total_mass(half);
    if (own_patch(half) >= patches) continue;
    Bf16* out = op.out + area(own_patch(half) * op.heads + head, kPatchHeadSize);
#pragma unroll
    for (int i = 0; i < kPatchHeadSize / 8; ++i) store2(out + Warp::own_channel(i), warp.result(half, i, factor));
  }
}

/// Blocks: soft tokens.
__global__ void pool_patches_kernel(const PoolPatches op) {
  await_inputs();
  const PatchGrid grid = *op.grid;
  const int pooled = op.side * op.side;
  const int channel = 4 * thread_index();
  if (block_x() >= grid.patches() / pooled) return;
  float4 sum{};
  for (int i = 0; i < pooled; ++i)
    sum = sum + load4(op.in + area(grid.pooled_patch(block_x(), i, op.side), op.width) + channel);
  store4(op.out + area(block_x(), op.width) + channel,
         (sum * (op.scale / static_cast<float>(pooled)) - load4(op.bias + channel)) * load4(op.norm_weight + channel));
}

}  // namespace

void cut_patches(Queue& queue, const CutPatches& op) {
  launch(queue, "vision.cut", cut_patches_kernel, {dim3(op.rows), kPatchValues / 4}, op);
}

void patch_attention(Queue& queue, const PatchAttention& op) {
  const Heads heads{queue.scratch<Bf16>(area(3 * op.heads * op.rows, kStride)), op.rows};
  launch(queue, "vision.rotate", rotate_patches_kernel, {dim3(op.rows), kRotateWarps * kWarpSize}, op, heads);
  launch(queue, "vision.attention", attend_patches_kernel,
         {dim3(ceil_div(op.rows, kWarps * kWarpQueries), op.heads), kThreads}, op, heads);
}

void pool_patches(Queue& queue, const PoolPatches& op) {
  launch(queue, "vision.pool", pool_patches_kernel, {dim3(op.tokens), op.width / 4}, op);
}

}  // namespace fresco::cuda::sm80
