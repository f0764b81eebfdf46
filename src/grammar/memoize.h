#pragma once

#include <utility>

namespace fresco::grammar {

/// Returns `cache[key]`, which `make` computes on the first call. `make` may add other entries to the cache.
template <class Map, class Make>
const Map::mapped_type& memoize(Map& cache, const typename Map::key_type& key, Make make) {
  const auto found = cache.find(key);
  if (found != cache.end()) return found->second;
  return cache.emplace(key, make()).first->second;
}

}  // namespace fresco::grammar
