#pragma once

#include <vector>

#include "model/buffers.h"

namespace fresco {

/// One layer's keys and values, each as [page][kv head][token][channel].
struct LayerCache {
  Buffer<Bf16> keys;
  Buffer<Bf16> values;
};

inline Pool pool_of(const Config& config, int layer) {
  return config.layer_is_global[layer] ? kGlobalPool : kSlidingPool;
}

/// One rank's KV cache, with this many pages in each pool.
std::vector<LayerCache> kv_cache(const Config& config, const PerPool<int>& pages, const Shard& shard,
                                 BufferAllocator& allocator);

/// The size of that cache.
std::size_t kv_cache_bytes(const Config& config, const PerPool<int>& pages, const Shard& shard = {});

/// The size of its largest buffer.
std::size_t largest_cache_buffer_bytes(const Config& config, const PerPool<int>& pages, const Shard& shard);

}  // namespace fresco
