#include "engine/picture_cache.h"

#include "image/picture.h"

namespace fresco {

std::optional<PromptPicture> PictureCache::find(const Digest& key) {
  const std::scoped_lock lock(mutex_);
  const auto found = index_.find(key);
  if (found == index_.end()) return {};
  entries_.splice(entries_.end(), entries_, found->second);
  return found->second->second;
}

void PictureCache::add(const Digest& key, const PromptPicture& picture) {
  Entries added{{key, picture}};
  const std::scoped_lock lock(mutex_);
  if (!index_.emplace(key, added.begin()).second) return;
  entries_.splice(entries_.end(), added);
  bytes_ += picture.picture->pixels.size();
  while (bytes_ > max_bytes_) {
    bytes_ -= entries_.front().second.picture->pixels.size();
    index_.erase(entries_.front().first);
    entries_.pop_front();
  }
}

}  // namespace fresco
