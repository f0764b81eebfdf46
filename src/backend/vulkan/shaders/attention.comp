#version 460
// FlashAttention over the paged KV cache. The query heads that share a KV head are packed into tiles, so that each key
// is read once for all of them. A workgroup takes one KV head and split of the keys (x), and one tile (y).
//
// For each page it sums the scores slab by slab, takes their softmax with a quad for each query, and adds the weighted
// values slab by slab. The next slab is always on its way into registers. It is bound by shared memory and barriers.
//
// Pages lie at fixed positions, and a masked key adds exactly nothing, so a row's result does not depend on its tile.
#include "common.glsl"
#include "rules.glsl"

ARGUMENTS(AttentionArguments);
layout(constant_id = kHeadSizeId) const int kHeadSize = 512;
layout(constant_id = kSkipsRowsId) const bool kSkipsRows = false;

const int kTileRows = kAttentionQueries;
const int kTileOutputs = kPageTokens;
#ifdef HALF
const int kDepth = 64;
#else
const int kDepth = 32;
#endif
/// Tile 0 has the scores, and each of the others some channels of the output.
const int kOutputTiles = kHeadSize / kTileOutputs;
const int kSumTiles = 1 + kOutputTiles;
#include "tile.glsl"

// Queries and keys, the staged scores, and weights and values take turns in the same memory.
const int kSlab = kTileRows * kSlabStride;
const int kPageSlabs = kPageTokens / kDepth;
const int kQuerySlab = 0;
const int kKeySlab = kSlab;
const int kValueSlab = kPageSlabs * kSlab;
const int kFactors = kValueSlab + kDepth * kTransposedStride;
shared uvec4 memory[kFactors + kTileRows * kFactorStride];
#include "multiply.glsl"

const int kLoads = kTileRows * kDepth / 8 / kUsualThreads;
const int kQuadValues = kTileOutputs / kQuadLanes;
/// Weights are scaled up, so that small ones stay normal in half precision.
const float kWeightScale = 1024;

Segment segment;
int kv_head;
int first_query;
int queries;
ivec2 tile_keys;  // All keys that a query of the tile may see.
uint query_starts[kLoads];
uvec4 loaded_queries[kLoads];
uvec4 loaded[kLoads];  // Keys or values.

int group() { return args.cache.heads / args.cache.kv_heads; }

/// The index of a query of the tile in [row][head]. One beyond the tile's end stands for the last.
int index_of_query(int query) {
  const int packed = first_query + min(query, queries - 1);
  return (segment.first_row + packed / group()) * args.cache.heads + kv_head * group() + packed % group();
}

ivec2 keys_of_query(int query) {
  return visible_keys(segment, (first_query + min(query, queries - 1)) / group(), args.cache.window);
}

/// Each segment starts a new tile. It is false for a workgroup beyond the last.
bool locate_tile() {
  int tile = int(gl_WorkGroupID.y);
  for (int i = 0; i < args.segment_count; ++i) {
    if ((args.kinds & (1 << byte_of(Segments(args.cache.segments).at[i].kind_byte, 0))) == 0) continue;
    const int segment_queries = Segments(args.cache.segments).at[i].rows * group();
    first_query = tile * kTileRows;
    if (first_query < segment_queries) {
      segment = Segments(args.cache.segments).at[i];
      queries = min(kTileRows, segment_queries - first_query);
      return true;
    }
    tile -= ceil_div(segment_queries, kTileRows);
  }
  return false;
}

ivec2 place_of_load(int load, int row_loads) {
  const uint index = gl_LocalInvocationIndex + uint(load * kUsualThreads);
  return ivec2(index / uint(row_loads), index % uint(row_loads));
}

/// A key that no query sees may hold anything, and its score is never used.
void load_queries_and_keys(int page_entry, int channel) {
  EACH(i, kLoads) {
    const ivec2 place = place_of_load(i, kDepth / 8);
    loaded_queries[i] = ConstantChunks(args.queries).at[query_starts[i] + uint(channel / 8)];
    loaded[i] = ConstantChunks(args.cache.keys).at[uint(page_entry + place.x) * uint(kHeadSize / 8) + uint(channel / 8 + place.y)];
  }
}

/// Its value must become zero, since a NaN would spoil the sums.
void load_values(int page, int page_entry, int slab) {
  EACH(i, kLoads) {
    const ivec2 place = place_of_load(i, kTileOutputs / 8);
    const int key = slab % kPageSlabs * kDepth + place.x;
    const int position = page * kPageTokens + key;
    const int chunk = slab / kPageSlabs * kTileOutputs / 8 + place.y;
    loaded[i] = uvec4(0);
    if (position >= tile_keys.x && position < tile_keys.y) {
      loaded[i] = ConstantChunks(args.cache.values).at[uint(page_entry + key) * uint(kHeadSize / 8) + uint(chunk)];
    }
  }
}

void put_slab(int slab, int stride, int row_loads, uvec4 chunks[kLoads]) {
  EACH(i, kLoads) {
    const ivec2 place = place_of_load(i, row_loads);
    put_eight(slab + place.x * stride, place.y, from_bf16(chunks[i].xy), from_bf16(chunks[i].zw));
  }
}

/// Turns the page's scores into weights, and notes the factor by which the earlier pages' sums shrink.
void weigh_keys(int page, ivec2 visible, inout float top, inout float mass) {
  const int query = thread_index() / kQuadLanes;
  const int lane = thread_index() % kQuadLanes;
  barrier();
  stage_sums(0, 0, kTileRows, false);
  barrier();
  vec4 scores[kQuadValues / 4];
  float page_top = kLowest;
  EACH(part, kQuadValues / 4) {
    const int key = lane * kQuadValues + 4 * part;
    const uvec4 from_first = uvec4(ivec4(0, 1, 2, 3) + (page * kPageTokens + key - visible.x));
    scores[part] = mix(vec4(kLowest), staged_sums(query, key), lessThan(from_first, uvec4(visible.y - visible.x)));
    page_top = max(page_top, max_of(scores[part]));
  }
  const float new_top = max(top, quad_max(page_top));
  const float factor = new_top > top ? exp(top - new_top) : 1;
  top = new_top;
  // Until the query has seen a key, this keeps the masked ones at zero.
  const float reference = max(top, kLowest / 2);
  float page_mass = 0;
  EACH(part, kQuadValues / 4) {
    scores[part] = kWeightScale * exp(scores[part] - reference);
    page_mass += sum_of(scores[part]);
  }
  mass = mass * factor + quad_sum(page_mass);

  barrier();
  EACH(eight, kQuadValues / 8) {
    const int key = lane * kQuadValues + 8 * eight;
    put_eight(key / kDepth * kSlab + query * kSlabStride, key % kDepth / 8, scores[2 * eight], scores[2 * eight + 1]);
  }
  memory[kFactors + query * kFactorStride + lane] = uvec4(floatBitsToUint(factor));
}

void store_outputs(int split, float top, float mass) {
  const int query = thread_index() / kQuadLanes;
  const int index = index_of_query(query);
  const int partial = (index - args.first_row * args.cache.heads) * args.splits + split;
  const float factor = mass == 0 ? 0 : 1 / mass;
  EACH(tile, kOutputTiles) {
    barrier();
    stage_sums(1 + tile, 0, kTileRows, true);
    barrier();
    EACH(eight, kQuadValues / 8) {
      const int column = (eight * kQuadLanes + thread_index() % kQuadLanes) * 8;
      const int channel = tile * kTileOutputs + column;
      if (query >= queries || channel >= args.target_head_size) continue;
      const vec4 low = staged_sums(query, column) * factor;
      const vec4 high = staged_sums(query, column + 4) * factor;
      if (args.splits > 1) {
        Chunks(row_at(args.partial_outputs, partial, 2 * kHeadSize)).at[channel / 8] = uvec4(to_half(low), to_half(high));
      } else {
        Chunks(row_at(args.target, index, 2 * args.target_head_size)).at[channel / 8] = uvec4(to_bf16(low), to_bf16(high));
      }
    }
  }
  if (args.splits > 1 && query < queries && thread_index() % kQuadLanes == 0) Vec2s(args.partial_softmax).at[partial] = vec2(top, mass);
}

void main() {
  if (!locate_tile()) return;
  kv_head = int(gl_WorkGroupID.x) / args.splits;
  const int split = int(gl_WorkGroupID.x) % args.splits;
  tile_keys = ivec2(keys_of_query(0).x, keys_of_query(queries - 1).y);
  const int all_pages = ceil_div(tile_keys.y, kPageTokens) - tile_keys.x / kPageTokens;
  const int first_page = tile_keys.x / kPageTokens + all_pages * split / args.splits;
  const int end_page = tile_keys.x / kPageTokens + all_pages * (split + 1) / args.splits;
  const ivec2 visible = keys_of_query(thread_index() / kQuadLanes);
  EACH(i, kLoads) {
    const ivec2 place = place_of_load(i, kDepth / 8);
    query_starts[i] = uint(index_of_query(place.x)) * uint(kHeadSize / 8) + uint(place.y);
  }

  float top = kLowest;
  float mass = 0;
  EACH(tile, kOutputTiles) clear_sums(1 + tile);
  int page_entry = cache_entry(args.cache, segment, first_page * kPageTokens, kv_head);
  load_queries_and_keys(page_entry, 0);
  for (int page = first_page; page < end_page; ++page) {
    const int next_entry = cache_entry(args.cache, segment, min(page + 1, end_page - 1) * kPageTokens, kv_head);
    clear_sums(0);
    for (int channel = 0; channel < kHeadSize; channel += kDepth) {
      barrier();
      put_slab(kQuerySlab, kSlabStride, kDepth / 8, loaded_queries);
      put_slab(kKeySlab, kSlabStride, kDepth / 8, loaded);
      if (channel + kDepth < kHeadSize) {
        load_queries_and_keys(page_entry, channel + kDepth);
      } else {
        load_values(page, page_entry, 0);
      }
      barrier();
      multiply(0, kQuerySlab, kKeySlab, false, queries);
    }

    weigh_keys(page, visible, top, mass);

    EACH(tile, kOutputTiles) {
      for (int part = 0; part < kPageSlabs; ++part) {
        const int slab = tile * kPageSlabs + part;
        if (slab > 0) barrier();
        put_slab(kValueSlab, kTransposedStride, kTileOutputs / 8, loaded);
        if (slab + 1 < kOutputTiles * kPageSlabs) {
          load_values(page, page_entry, slab + 1);
        } else {
          load_queries_and_keys(next_entry, 0);
        }
        barrier();
        if (slab == 0) scale_rows(1, kFactors);
        multiply(1 + tile, part * kSlab, kValueSlab, true, queries);
      }
    }
    page_entry = next_entry;
  }
  store_outputs(split, top, mass);
}
