#include "model/kv_cache.h"

#include <algorithm>

namespace fresco {
namespace {

/// How many keys, or values, a layer holds.
std::size_t layer_values(const Config& config, int layer, const PerPool<int>& pages, const Shard& shard) {
  const AttentionConfig& attention = config.attention(layer);
  return pages[pool_of(config, layer)] * area(shard.kv_heads(attention).count * kPageTokens, attention.head_size);
}

}  // namespace

std::vector<LayerCache> kv_cache(const Config& config, const PerPool<int>& pages, const Shard& shard,
                                 BufferAllocator& allocator) {
  std::vector<LayerCache> caches;
  for (int layer = 0; layer < config.layers(); ++layer) {
    const std::size_t values = layer_values(config, layer, pages, shard);
    caches.push_back({.keys = allocator.zeros<Bf16>(values), .values = allocator.zeros<Bf16>(values)});
  }
  return caches;
}

std::size_t kv_cache_bytes(const Config& config, const PerPool<int>& pages, const Shard& shard) {
  BufferAllocator counter;
  kv_cache(config, pages, shard, counter);
  return counter.device_bytes();
}

std::size_t largest_cache_buffer_bytes(const Config& config, const PerPool<int>& pages, const Shard& shard) {
  std::size_t most = 0;
  for (int layer = 0; layer < config.layers(); ++layer)
    most = std::max(most, layer_values(config, layer, pages, shard));
  return most * sizeof(Bf16);
}

}  // namespace fresco
