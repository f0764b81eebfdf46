// Flash attention over the paged KV cache, in two phases. The first applies RMSNorm and RoPE to each row, and writes
// its keys and values to the cache. In the second, a task takes a tile of up to 64 queries that share a KV head, and
// walks the cache in tiles of one page, which is 64 keys. It is bound by the two GEMMs of `FlashTile`.
#include <algorithm>
#include <cmath>
#include <vector>

#include "backend/cpu/flash_tile.h"
#include "backend/cpu/kernels.h"

namespace fresco::cpu {
namespace {

constexpr int kTaskQueries = FlashTile::kMaxQueries;
static_assert(kPageTokens <= FlashTile::kMaxKeys);

/// Applies RMSNorm and RoPE to one row. Its queries go to the output buffer, and its keys and values to the cache.
void prepare_row(const Attention& op, int row) {
  const Segment& segment = op.batch.segments[op.batch.rows[row].segment];
  const int position = segment.position + row - segment.first_row;
  const int size = op.head_size;
  const int half = size / 2;
  std::vector<float> cosines(half);
  std::vector<float> sines(half);
  for (int i = 0; i < half; ++i) {
    const float angle = static_cast<float>(position) * op.frequencies[i];
    cosines[i] = std::cos(angle);
    sines[i] = std::sin(angle);
  }
  const std::vector<float> qkv = widened(op.qkv + area(row, op.qkv_width()), op.qkv_width());
  const auto head_at = [&](int head) { return &qkv[area(head, size)]; };
  const auto norm_and_rope = [&](const float* in, const float* norm_weight, Bf16* out) {
    const float factor = inverse_rms(in, size, op.epsilon);
    for (int i = 0; i < half; ++i) {
      const float x = in[i] * factor * norm_weight[i];
      const float y = in[i + half] * factor * norm_weight[i + half];
      out[i] = to_bf16(x * cosines[i] - y * sines[i]);
      out[i + half] = to_bf16(y * cosines[i] + x * sines[i]);
    }
  };
  for (int head = 0; head < op.heads; ++head) {
    norm_and_rope(head_at(head), op.query_norm, op.out.values + area(row * op.heads + head, size));
  }
  const int first_value_head = op.has_values ? op.heads + op.kv_heads : op.heads;
  for (int head = 0; head < op.kv_heads; ++head) {
    const std::size_t entry = op.cache_offset(segment, position, head);
    norm_and_rope(head_at(op.heads + head), op.key_norm, op.keys + entry);
    const float* value = head_at(first_value_head + head);
    const float factor = inverse_rms(value, size, op.epsilon);
    for (int i = 0; i < size; ++i) op.values[entry + i] = to_bf16(value[i] * factor);
  }
}

/// The query heads that share a KV head are interleaved: query `q` is head `q % group` of the segment's row `q /
/// group`.
struct Task {
  const Segment* segment;
  int kv_head;
  int first_query;
  int queries;
};

void attend(const Attention& op, const Task& task) {
  const Segment& segment = *task.segment;
  const int size = op.head_size;
  const auto index_of = [&](int query) { return (task.first_query + query) / op.group(); };
  const auto keys_of = [&](int query) { return visible_keys(segment, index_of(query), op.window); };
  const auto offset_of = [&](int query) {
    const int head = task.kv_head * op.group() + (task.first_query + query) % op.group();
    return area((segment.first_row + index_of(query)) * op.heads + head, size);
  };

  FlashTile tile(task.queries, op.head_size, [&](int query) { return op.out.values + offset_of(query); });
  const int end = keys_of(task.queries - 1).end;
  for (int first = keys_of(0).begin; first < end;) {
    const int keys = std::min(kPageTokens - first % kPageTokens, end - first);
    const std::size_t entry = op.cache_offset(segment, first, task.kv_head);
    tile.add(op.keys + entry, op.values + entry, keys, [&](int query) {
      const KeyRange visible = keys_of(query);
      return KeyRange{visible.begin - first, visible.end - first};
    });
    first += keys;
  }
  tile.finish();
}

}  // namespace

void attention(Workspace& workspace, const Attention& op) {
  // The output buffer first holds the queries. Each task reads its own queries before it overwrites them.
  workspace.pool.for_each(op.batch.shape.rows, [&](int row) {
    if (op.batch.rows[row].segment != kPadding) prepare_row(op, row);
  });
  std::vector<Task> tasks;
  for (const Segment& segment : std::span(op.batch.segments, op.batch.shape.segments)) {
    const int queries = segment.length * op.group();
    for (int kv_head = 0; kv_head < op.kv_heads; ++kv_head) {
      for (int first = 0; first < queries; first += kTaskQueries) {
        tasks.push_back({&segment, kv_head, first, std::min(kTaskQueries, queries - first)});
      }
    }
  }
  workspace.pool.for_each(static_cast<int>(tasks.size()), [&](int task) { attend(op, tasks[task]); });
}

}  // namespace fresco::cpu
