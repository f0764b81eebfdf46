#pragma once

#include <array>
#include <functional>

#include "backend/cpu/panel_math.h"

namespace fresco::cpu {

/// Attention for a few queries, over keys that come a run at a time: scores, a running softmax, then values. So its
/// memory does not grow with their number. It lives in its thread's scratch: one at a time.
class FlashTile {
 public:
  static constexpr int kMaxQueries = 64;
  static constexpr int kMaxKeys = 64;

  /// `row_at` gives each query, which `finish` replaces by its result.
  FlashTile(int queries, int head_size, std::function<Bf16*(int query)> row_at);

  /// Takes `count` dense rows of keys and values. `visible` gives the part of them that a query sees.
  void add(const Bf16* keys, const Bf16* values, int count, const std::function<KeyRange(int query)>& visible);

  void finish();

 private:
  int count_;
  int head_size_;
  std::function<Bf16*(int)> row_at_;
  Panels queries_{};
  Panels scores_{};
  Panels sums_{};
  std::array<RunningSoftmax, kMaxQueries / kPanelRows> softmax_{};
};

}  // namespace fresco::cpu
