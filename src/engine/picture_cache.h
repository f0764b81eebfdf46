#pragma once

#include <list>
#include <map>
#include <mutex>
#include <optional>

#include "schedule/prompt.h"

namespace fresco {

/// The pictures that were prepared last. A client sends a conversation's images again at each turn, and decoding and
/// resizing them would take far longer than the rest of a turn that hits the prefix cache. Thread-safe.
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
  Entries entries_;  // the one that was used longest ago first
  std::map<Digest, Entries::iterator> index_;
  std::size_t bytes_ = 0;
};

}  // namespace fresco
