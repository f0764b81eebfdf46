#include "backend/cpu/flash_tile.h"

#include <algorithm>
#include <limits>

#include "backend/cpu/gemm.h"

namespace fresco::cpu {

FlashTile::FlashTile(int queries, int head_size, std::function<Bf16*(int)> row_at)
    : count_(queries), head_size_(head_size), row_at_(std::move(row_at)) {
  thread_local Scratch query_scratch;
  thread_local Scratch score_scratch;
  thread_local Scratch sum_scratch;
  queries_ = query_scratch.panels(queries, head_size);
  scores_ = score_scratch.panels(queries, kMaxKeys);
  sums_ = sum_scratch.panels(queries, head_size);
  for (int panel = 0; panel < queries_.count; ++panel) {
    pack_panel(queries_, panel, queries, head_size, row_at_);
    std::fill_n(sums_.panel(panel), sums_.stride, 0);
    softmax_[panel].top.fill(std::numeric_limits<float>::lowest());
  }
}

void FlashTile::add(const Bf16* keys, const Bf16* values, int count, const std::function<KeyRange(int)>& visible) {
  gemm({.data = keys, .outputs = count, .inputs = head_size_, .columns = head_size_}, queries_, scores_);
  for (int query = 0; query < count_; ++query) {
    const auto [begin, end] = visible(query);
    if (begin <= 0 && count <= end) continue;
    for (int key = 0; key < count; ++key) {
      if (key < begin || key >= end) scores_.at(query, key) = -std::numeric_limits<float>::infinity();
    }
  }
  for (int panel = 0; panel < queries_.count; ++panel) {
    continue_softmax(softmax_[panel], scores_.panel(panel), count, sums_.panel(panel), head_size_);
  }
  gemm({.data = values,
        .outputs = head_size_,
        .inputs = count,
        .columns = head_size_,
        .transposed = true,
        .accumulate = true},
       scores_, sums_);
}

void FlashTile::finish() {
  for (int query = 0; query < count_; ++query) {
    const float factor = 1 / softmax_[query / kPanelRows].mass[query % kPanelRows];
    Bf16* out = row_at_(query);
    for (int i = 0; i < head_size_; ++i) out[i] = to_bf16(sums_.at(query, i) * factor);
  }
}

}  // namespace fresco::cpu
