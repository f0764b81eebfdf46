// Flash attention on wgmma, at head sizes 256 and 512, over a paged cache. Speed is bound by the tensor cores.
//
// A block takes 128 queries and 256 channels. Its producer streams keys and values a page at a time, and each of two
// warpgroups keeps the sums of 64 queries in registers.
//
// At head size 512 two blocks form a cluster, each with half of the channels, so that neither reads more of L2 than at
// 256. Each warp sends its partial scores straight into the other block's shared memory.
#include "backend/cuda/device/query_tile.cuh"
#include "backend/cuda/sm90/kernels.h"
#include "backend/cuda/sm90/wgmma.cuh"

namespace fresco::cuda::sm90 {
namespace {

using sm80::kWarpChannels;
using sm80::QueryTile;
using sm80::Splits;
using Warp = sm80::FlashSums<kWarpChannels, kPageTokens>;

constexpr int kGroups = 2;
constexpr int kWarps = kGroups * kGroupWarps;
constexpr int kQueries = kWarps * sm80::kWarpQueries;
constexpr int kThreads = (kGroups + 1) * kGroupThreads;
constexpr int kStages = 2;
constexpr int kBoxes = kWarpChannels / kBoxColumns;

/// 64 queries, keys or values, in chunks of 16 bytes.
struct Tile {
  uint4 chunks[kBoxes][kPageTokens][8];
};
constexpr int kBoxBytes = sizeof(Tile) / kBoxes;

struct Stream {
  Barrier full[kStages];
  Barrier empty[kStages];
};

struct Shared {
  Tile queries[kGroups];
  Tile keys[kStages];
  Tile values[kStages];
  float4 peer_scores[kWarps][kPageTokens / 8][kWarpSize];
  Stream key_stream;
  Stream value_stream;
  Barrier scores_came[kWarps];
  Barrier scores_taken[kWarps];  ///< By the other block.
};

struct Cache {
  CUtensorMap keys;
  CUtensorMap values;
};

template <int Slices>
__device__ int first_channel() {
  return block_x() % Slices * kWarpChannels;
}

template <int Slices>
__device__ void produce(const Cache& cache, const QueryTile& tile, KeyRange keys, Shared& shared) {
  RingCursor<kStages> cursor;
  for (int key = keys.begin; key < keys.end; key += kPageTokens, cursor.advance()) {
    const auto row = static_cast<int>(tile.cache_offset(key) / (Slices * kWarpChannels));
    const auto fetch = [&](const CUtensorMap& map, Tile* stages, Stream& stream) {
      stream.empty[cursor.stage].wait(cursor.parity ^ 1);
      stream.full[cursor.stage].arrive_expecting(sizeof(Tile));
#pragma unroll
      for (int box = 0; box < kBoxes; ++box) {
        copy_box(stages[cursor.stage].chunks[box], map, row, first_channel<Slices>() + box * kBoxColumns,
                 stream.full[cursor.stage]);
      }
    };
    fetch(cache.keys, shared.keys, shared.key_stream);
    fetch(cache.values, shared.values, shared.value_stream);
  }
}

/// Makes the warpgroup's ordinary writes visible to its products.
__device__ void publish() {
  fence_async();
  sync_threads(1 + warp_index() / kGroupWarps, kGroupThreads);
}

/// A warp copies one query at a time.
template <int Slices>
__device__ void load_queries(const Attention& op, const QueryTile& tile, Tile& queries) {
  const int first_query = warp_index() * sm80::kWarpQueries;
  const int own_head = tile.head_of(min(first_query + lane_index() % sm80::kWarpQueries, tile.count() - 1));
#pragma unroll
  for (int i = 0; i < sm80::kWarpQueries; ++i) {
    const Bf16* query =
        op.out + area(__shfl_sync(kAllLanes, own_head, i), Slices * kWarpChannels) + first_channel<Slices>();
    sm80::copy_async(&queries.chunks[lane_index() / 8][(first_query + i) % kPageTokens][(lane_index() ^ i) % 8],
                     query + 8 * lane_index());
  }
  sm80::await_own_copies();
  publish();
}

__device__ void start_scores(const Tile& queries, const Tile& keys, Warp::Scores& scores) {
  const std::uint64_t left = describe<128>(&queries);
  const std::uint64_t right = describe<128>(&keys);
  pin(scores);
  begin_products();
#pragma unroll
  for (int step = 0; step < kWarpChannels / 16; ++step) {
    const int offset = step / 4 * kBoxBytes / 16 + step % 4 * 2;
    start_product<kPageTokens>(scores, left + offset, right + offset);
  }
  commit_products();
}

__device__ int peer() { return block_x() % 2 ^ 1; }

/// `round` counts the pages.
__device__ void send_scores(Shared& shared, int round, const Warp::Scores& scores) {
  auto& mailbox = shared.peer_scores[warp_index()];
  Barrier& came = shared.scores_came[warp_index()];
  if (lane_index() == 0) came.arrive_expecting(sizeof mailbox);
  shared.scores_taken[warp_index()].wait(round % 2 ^ 1);
#pragma unroll
  for (int i = 0; i < kPageTokens / 8; ++i) send_to(peer(), &mailbox[i][lane_index()], scores[i], came);
}

/// Both blocks get the same sums.
__device__ void add_peer_scores(Shared& shared, int round, bool last, Warp::Scores& scores) {
  const auto& mailbox = shared.peer_scores[warp_index()];
  shared.scores_came[warp_index()].wait(round % 2);
#pragma unroll
  for (int i = 0; i < kPageTokens / 8; ++i) {
    const float* own = scores[i].values;
    const float4 other = mailbox[i][lane_index()];
    scores[i] = {{own[0] + other.x, own[1] + other.y, own[2] + other.z, own[3] + other.w}};
  }
  pin(scores);
  __syncwarp();
  if (lane_index() == 0 && !last)
    shared.scores_taken[warp_index()].arrive_in(peer());  // after the last it may have ended
}

/// The page may hold a NaN there from an earlier request, which a weight of zero would not hide. Both warpgroups do it.
__device__ void clear_from(int first_key, Tile& values) {
  for (int key = first_key + warp_index() % kGroupWarps; key < kPageTokens; key += kGroupWarps) {
    values.chunks[lane_index() / 8][key][lane_index() % 8] = {};
  }
  publish();
}

__device__ void add_values(const Warp::Scores& scores, const Tile& values, Warp& warp) {
  Fragment weights[kPageTokens / 16];
#pragma unroll
  for (int step = 0; step < kPageTokens / 16; ++step) weights[step] = Warp::as_operand(scores, step);
  const std::uint64_t right = describe<128>(&values, kBoxBytes);
  pin(weights);
  pin(warp.sums);
  begin_products();
#pragma unroll
  for (int step = 0; step < kPageTokens / 16; ++step) {
    start_product<kWarpChannels, Right::bf16_transposed>(warp.sums, weights[step], right + step * 128);
  }
  commit_products();
  await_products();
  pin(warp.sums);
}

template <int Slices>
__device__ void consume(const Attention& op, const Splits& splits, const QueryTile& tile, KeyRange keys,
                        Shared& shared) {
  const int first_query = warp_index() * sm80::kWarpQueries;
  const int valid_end = tile.valid_end();
  Tile& queries = shared.queries[group_index()];
  load_queries<Slices>(op, tile, queries);
  Warp warp;
#pragma unroll
  for (int half = 0; half < 2; ++half)
    warp.visible[half] = tile.keys_of(min(first_query + Warp::own_query(half), tile.count() - 1));

  // A page's scores are made during the softmax of the page before, and travel during its values' product.
  const int pages = ceil_div(keys.end - keys.begin, kPageTokens);
  Warp::Scores next{};
  const auto start_page = [&](int page) {
#pragma unroll
    for (Accumulator& each : next) each = {};
    shared.key_stream.full[page % kStages].wait(page / kStages % 2);
    start_scores(queries, shared.keys[page % kStages], next);
  };
  const auto end_scores = [&](int page) {
    await_products();
    pin(next);
    if (lane_index() == 0) shared.key_stream.empty[page % kStages].arrive();
    if constexpr (Slices > 1) send_scores(shared, page, next);
  };
  const auto take_page = [&]<bool Last>(int page) {
    const int key = keys.begin + page * kPageTokens;
    Warp::Scores scores;
    memcpy(scores, next, sizeof scores);
    if constexpr (Slices > 1) add_peer_scores(shared, page, Last, scores);
    pin(scores);
    if constexpr (!Last) start_page(page + 1);
    warp.continue_softmax(scores, key);
    if constexpr (!Last) end_scores(page + 1);
    shared.value_stream.full[page % kStages].wait(page / kStages % 2);
    if (Last && valid_end - key < kPageTokens) clear_from(valid_end - key, shared.values[page % kStages]);
    add_values(scores, shared.values[page % kStages], warp);
    if (lane_index() == 0) shared.value_stream.empty[page % kStages].arrive();
  };
  if (pages > 0) {
    start_page(0);
    end_scores(0);
    for (int page = 0; page < pages - 1; ++page) take_page.template operator()<false>(page);
    take_page.template operator()<true>(pages - 1);
  }
  tile.store(warp, first_query, first_channel<Slices>(), splits);
}

/// Blocks: query tiles and slices, KV heads, splits. A prompt's last tiles have the most keys, and so go first.
template <int Slices>
__global__ void __launch_bounds__(kThreads, 1)
    attend_kernel(const __grid_constant__ Attention op, const Splits splits, const __grid_constant__ Cache cache) {
  extern __shared__ __align__(1024) uint4 memory[];
  auto& shared = *reinterpret_cast<Shared*>(memory);
  if (const int i = thread_index(); i < kWarps) {
    shared.scores_came[i].init(1);
    shared.scores_taken[i].init(1);
    if (i < 2 * kStages) {
      Stream& stream = i % 2 == 0 ? shared.key_stream : shared.value_stream;
      stream.full[i / 2].init(1);
      stream.empty[i / 2].init(kWarps);
    }
    fence_async();
  }
  if (thread_index() == kGroups * kGroupThreads) {
    prefetch_map(cache.keys);
    prefetch_map(cache.values);
  }
  sync_cluster();
  const QueryTile tile(op, (block_count() - 1 - block_x()) / Slices, kQueries);
  const KeyRange keys = tile.count() > 0 ? tile.own_keys(kPageTokens, splits) : KeyRange{};
  await_inputs();
  if (tile.count() == 0) return;
  if (group_index() == kGroups) {
    shrink_registers<24>();
    if (thread_index() % kGroupThreads == 0) produce<Slices>(cache, tile, keys, shared);
  } else {
    grow_registers<240>();
    consume<Slices>(op, splits, tile, keys, shared);
  }
}

}  // namespace

sm80::Splits attend(Queue& queue, const Attention& op) {
  constexpr std::size_t kAnyRows = 1U << 30U;  // only pages that exist are asked for
  const int slices = op.head_size / kWarpChannels;
  const int tiles = ceil_div(op.batch.shape.rows * op.group(), kQueries);
  const Splits splits = sm80::plan_splits(queue, op, std::max(tiles, op.batch.shape.segments) * slices * op.kv_heads);
  const Cache cache{map_matrix(op.keys, kAnyRows, op.head_size, kPageTokens),
                    map_matrix(op.values, kAnyRows, op.head_size, kPageTokens)};
  launch(queue, op.window > 0 ? "attention.sliding" : "attention.global",
         slices == 1 ? attend_kernel<1> : attend_kernel<2>,
         {dim3((tiles + op.batch.shape.segments - 1) * slices, op.kv_heads, splits.count), kThreads, sizeof(Shared),
          slices},
         op, splits, cache);
  return splits;
}

}  // namespace fresco::cuda::sm90
