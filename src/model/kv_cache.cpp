#include "model/kv_cache.h"

namespace fresco {

std::vector<LayerCache> kv_cache(const Config& config, const PerPool<int>& pages, const Shard& shard,
                                 BufferAllocator& allocator) {
  std::vector<LayerCache> caches;
  for (int layer = 0; layer < config.layers(); ++layer) {
    const AttentionConfig& attention = config.attention(layer);
    const std::size_t page_values = area(shard.kv_heads(attention).count * kPageTokens, attention.head_size);
    const std::size_t values = pages[pool_of(config, layer)] * page_values;
    caches.push_back({.keys = allocator.zeros<Bf16>(values), .values = allocator.zeros<Bf16>(values)});
  }
  return caches;
}

std::size_t kv_cache_bytes(const Config& config, const PerPool<int>& pages, const Shard& shard) {
  BufferAllocator counter;
  kv_cache(config, pages, shard, counter);
  return counter.device_bytes();
}

}  // namespace fresco
