#pragma once

#include <list>
#include <map>
#include <mutex>
#include <optional>

#include "schedule/prompt.h"

namespace fresco {

/// An LRU cache of decoded and resized pictures. A client sends a conversation's images again at each turn, and
/// preparing them would take far longer than the rest of a turn that hits the prefix cache. It is thread-safe.
class PictureCache {
 public:
  explicit PictureCache(std::size_t max_bytes) : max_bytes_(max_bytes) {}

  /// `key` covers all that the picture was made from.
  std::optional<PromptPicture> find(const Digest& key);
  void add(const Digest& key, const PromptPicture& picture);

 private:
  using Entries = std::list<std::pair<Digest, PromptPicture>>;

  std::size_t max_bytes_;
  std::mutex mutex_;
  Entries entries_;  // the least recently used first
  std::map<Digest, Entries::iterator> index_;
  std::size_t bytes_ = 0;
};

}  // namespace fresco
