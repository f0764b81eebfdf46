#pragma once

#include <array>
#include <functional>

#include "backend/cpu/panel_math.h"

namespace fresco::cpu {

/// Flash attention for one tile of up to 64 queries. Keys and values arrive in tiles of up to 64, and each takes three
/// steps: the GEMM `scores = Q Kᵀ`, an online softmax, and the GEMM `sums += P V`. Memory thus does not grow with the
/// number of keys. The object uses its thread's scratch, so a thread may have only one at a time.
class FlashTile {
 public:
  static constexpr int kMaxQueries = 64;
  static constexpr int kMaxKeys = 64;

  /// `row_at` gives the address of each query. `finish` overwrites each query with its result.
  FlashTile(int queries, int head_size, std::function<Bf16*(int query)> row_at);

  /// Takes `count` dense rows of keys and values. `visible` gives the range of them that a query attends to.
  void add(const Bf16* keys, const Bf16* values, int count, const std::function<KeyRange(int query)>& visible);

  void finish();

 private:
  int count_;
  int head_size_;
  std::function<Bf16*(int)> row_at_;
  Panels queries_{};
  Panels scores_{};
  Panels sums_{};
  std::array<OnlineSoftmax, kMaxQueries / kPanelRows> softmax_{};
};

}  // namespace fresco::cpu
