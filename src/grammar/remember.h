#pragma once

#include <utility>

namespace fresco::grammar {

/// What `memory` holds for `key`; the first time, what `make` gives. That may add to `memory` too.
template <class Map, class Make>
const Map::mapped_type& remember(Map& memory, const typename Map::key_type& key, Make make) {
  const auto found = memory.find(key);
  return found != memory.end() ? found->second : memory.emplace(key, make()).first->second;
}

}  // namespace fresco::grammar
