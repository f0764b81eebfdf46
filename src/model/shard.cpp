#include "model/shard.h"

#include <fmt/ranges.h>

#include <algorithm>

#include "base/error.h"
#include "quant/encoding.h"

namespace fresco {

Slice Shard::mlp_channels(int width) const {
  const int groups = width / kLargestGroup;
  // Each rank has `groups / ranks` groups, and the first `groups % ranks` ranks have one more.
  const auto start = [&](int of_rank) {
    const int groups_before = of_rank * (groups / ranks) + std::min(of_rank, groups % ranks);
    return groups_before * kLargestGroup;
  };
  const int end = rank + 1 == ranks ? width : start(rank + 1);
  return {start(rank), end - start(rank)};
}

void check_ranks(const Config& config, int ranks) {
  std::vector<int> counts;
  for (int count = 1; count <= config.heads; ++count) {
    const auto fits = [&](const AttentionConfig& attention) {
      return attention.kv_heads % count == 0 || count % attention.kv_heads == 0;
    };
    if (config.heads % count == 0 && config.experts % count == 0 && fits(config.sliding) && fits(config.global)) {
      counts.push_back(count);
    }
  }
  if (std::ranges::binary_search(counts, ranks)) return;
  fail(ErrorKind::invalid,
       "`tensor_parallel` is {}, which does not divide this model's {} heads and {} experts; give {}", ranks,
       config.heads, config.experts, fmt::join(counts, ", "));
}

}  // namespace fresco
