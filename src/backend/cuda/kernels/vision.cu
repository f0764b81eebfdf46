// The kernels that only the vision tower has. Its GEMMs and RMSNorms are the language model's.
//
//   cut         Turns pixels into patches, and looks up their position embeddings. A block takes a patch.
//   rope        Fuses the RMSNorm of each head with 2D RoPE. A block takes a patch, and a warp a head.
//   attention   Flash attention of all patches to all patches. A block takes 96 queries of one head, and each warp 16.
//               Keys and values come in double-buffered tiles of 64. It is bound by shared memory, because every warp
//               reads each key and value.
//   pool        Averages squares of patches into soft tokens. A block takes a soft token.
//
// A head has 72 channels, and an mma step takes 16. So `rope` stores the heads with zeros after them:
//
//   | 72 channels | 8 zeros, to fill the last mma step | 8 zeros, to avoid bank conflicts |
//
// Shared memory has the same layout, so a tile is one contiguous copy.
#include "backend/cuda/device/flash.cuh"
#include "backend/cuda/kernels/kernels.h"
#include "backend/cuda/launch/launch.cuh"

namespace fresco::cuda {
namespace {

constexpr int kPaddedChannels = round_up(kPatchHeadSize, kMmaK);
constexpr int kStride = kPaddedChannels + kChunkBf16;

constexpr int kRopeWarps = 8;
constexpr int kRopeThreads = kRopeWarps * kWarpSize;

// The usual 2,304 patches and 16 heads then make 384 blocks, which all run at once on an H100's 132 SMs.
constexpr int kAttentionWarps = 6;
constexpr int kAttentionBlocksPerSm = 3;
constexpr int kAttentionThreads = kAttentionWarps * kWarpSize;
constexpr int kTileQueries = kAttentionWarps * kWarpQueries;
constexpr int kTileKeys = 64;

using Warp = FlashWarp<kPaddedChannels, kTileKeys>;

/// [head][patch][kStride]. The query heads come first, then the key heads, then the value heads.
struct PaddedHeads {
  Bf16* data;
  int patches;

  [[nodiscard]] __device__ Bf16* at(int head, int patch) const { return data + area(head * patches + patch, kStride); }
};

__global__ void cut_patches_kernel(const CutPatches op) {
  await_inputs();
  const PatchGrid grid = *op.grid;
  const int patch = block_x();
  if (patch >= grid.patches()) return;

  for (int i = 4 * thread_index(); i < kPatchValues; i += 4 * thread_count()) {
    const uchar4 bytes = *reinterpret_cast<const uchar4*>(op.pixels + grid.pixel_offset(patch, i));
    const float4 values = make_float4(bytes.x, bytes.y, bytes.z, bytes.w);
    const float4 from_minus_one_to_one = values * (2.0F / 255) - float4{1, 1, 1, 1};
    store4(op.patches + area(patch, kPatchValues) + i, from_minus_one_to_one);
  }

  const int hidden = op.position_table.columns;
  const Bf16* by_column = op.position_table.row(patch % grid.columns);
  const Bf16* by_row = op.position_table.row(op.position_table.rows / 2 + patch / grid.columns);
  for (int i = 4 * thread_index(); i < hidden; i += 4 * thread_count()) {
    store4(op.positions + area(patch, hidden) + i, load4(by_column + i) + load4(by_row + i));
  }
}

__global__ void __launch_bounds__(kRopeThreads) rope_kernel(const PatchAttention op, const PaddedHeads heads) {
  constexpr int kLaneChannels = ceil_div(kStride, kWarpSize);
  const auto own_channel = [](int i) { return i * kWarpSize + lane_index(); };
  __shared__ float2 cos_sin[kPatchHeadSize];
  await_inputs();
  const PatchGrid grid = *op.grid;
  const int patch = block_x();
  if (patch >= grid.patches()) return;
  if (const int channel = thread_index(); channel < kPatchHeadSize) {
    const PatchTurn turn(grid, patch, channel);
    const float angle = static_cast<float>(turn.position) * op.frequencies[turn.frequency];
    sincosf(angle, &cos_sin[channel].y, &cos_sin[channel].x);
  }
  __syncthreads();

  int partners[kLaneChannels];
#pragma unroll
  for (int i = 0; i < kLaneChannels; ++i) partners[i] = PatchTurn(grid, patch, own_channel(i)).partner;

#pragma unroll 2
  for (int head = warp_index(); head < 3 * op.heads; head += kRopeWarps) {
    const float* in = op.qkv + area(patch * 3 * op.heads + head, kPatchHeadSize);
    const float* norm_weight = head < op.heads ? op.query_norm : op.key_norm;
    float values[kLaneChannels]{};
    float squares = 0;
#pragma unroll
    for (int i = 0; i < kLaneChannels; ++i) {
      const int channel = own_channel(i);
      if (channel >= kPatchHeadSize) continue;
      values[i] = in[channel];
      squares += values[i] * values[i];
      if (head >= 2 * op.heads) continue;  // Values have neither a norm weight nor RoPE.
      const int partner = partners[i];
      values[i] = values[i] * norm_weight[channel] * cos_sin[channel].x +
                  in[partner] * norm_weight[partner] * cos_sin[channel].y;
    }

    // RoPE is linear, so the norm's factor can come after it.
    const float normaliser = inverse_rms(warp_reduce(squares, Sum{}), kPatchHeadSize, op.epsilon);
    auto* out = reinterpret_cast<__nv_bfloat16*>(heads.at(head, patch));
#pragma unroll
    for (int i = 0; i < kLaneChannels; ++i) {
      if (const int channel = own_channel(i); channel < kStride)
        out[channel] = __float2bfloat16(values[i] * normaliser);
    }
  }
}

/// Starts to copy a tile of keys or values. Those from `valid_keys` on become zeros.
__device__ void load_tile(Bf16* tile, const Bf16* from, int valid_keys) {
  for (int i = thread_index() * kChunkBf16; i < kTileKeys * kStride; i += kAttentionThreads * kChunkBf16) {
    const bool valid = i < valid_keys * kStride;
    copy_async(tile + i, valid ? from + i : from, valid);
  }
}

/// The grid is [query tiles][heads].
__global__ void __launch_bounds__(kAttentionThreads, kAttentionBlocksPerSm)
    attention_kernel(const PatchAttention op, const PaddedHeads heads) {
  alignas(16) __shared__ Bf16 keys[2][kTileKeys * kStride];
  alignas(16) __shared__ Bf16 values[2][kTileKeys * kStride];
  static_assert(kAttentionBlocksPerSm * (sizeof keys + sizeof values) <= kHopperSharedBytes);
  static_assert(kRegistersOf<Warp> < register_budget(kAttentionThreads, kAttentionBlocksPerSm));
  await_inputs();
  const int patches = op.grid->patches();
  const int head = block_y();
  if (block_x() * kTileQueries >= patches) return;
  const auto own_patch = [&](int half) {
    return (block_x() * kAttentionWarps + warp_index()) * kWarpQueries + Warp::own_query(half);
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
    await_block_copies();
    prefetch(tile + 1);
    Warp::Scores scores{};
    warp.compute_scores(keys[tile % 2], kStride, scores);
    warp.add_values(values[tile % 2], kStride, warp.take_softmax(scores, tile * kTileKeys));
  }

#pragma unroll
  for (int half = 0; half < 2; ++half) {
    const float factor = 1 / warp.denominator(half);
    if (own_patch(half) >= patches) continue;
    Bf16* out = op.out + area(own_patch(half) * op.heads + head, kPatchHeadSize);
#pragma unroll
    for (int n = 0; n < kPatchHeadSize / kMmaN; ++n) {
      store2(out + Warp::own_column(n), warp.scaled_output(half, n, factor));
    }
  }
}

__global__ void pool_patches_kernel(const PoolPatches op) {
  await_inputs();
  const PatchGrid grid = *op.grid;
  const int token_patches = op.side * op.side;
  const int channel = 4 * thread_index();
  if (block_x() >= grid.patches() / token_patches) return;
  float4 sum{};
  for (int i = 0; i < token_patches; ++i) {
    const int patch = grid.pooled_patch(block_x(), i, op.side);
    sum = sum + load4(op.in + area(patch, op.width) + channel);
  }
  const float4 scaled_mean = sum * (op.scale / static_cast<float>(token_patches));
  const float4 standardised = (scaled_mean - load4(op.bias + channel)) * load4(op.norm_weight + channel);
  store4(op.out + area(block_x(), op.width) + channel, standardised);
}

}  // namespace

void cut_patches(Queue& queue, const CutPatches& op) {
  launch(queue, "vision.cut", cut_patches_kernel, {dim3(op.rows), kPatchValues / 4}, op);
}

void patch_attention(Queue& queue, const PatchAttention& op) {
  const PaddedHeads heads{queue.scratch<Bf16>(area(3 * op.heads * op.rows, kStride)), op.rows};
  launch(queue, "vision.rope", rope_kernel, {dim3(op.rows), kRopeThreads}, op, heads);
  const dim3 blocks(ceil_div(op.rows, kTileQueries), op.heads);
  launch(queue, "vision.attention", attention_kernel, {blocks, kAttentionThreads}, op, heads);
}

void pool_patches(Queue& queue, const PoolPatches& op) {
  launch(queue, "vision.pool", pool_patches_kernel, {dim3(op.tokens), op.width / 4}, op);
}

}  // namespace fresco::cuda
