#include "schedule/pages.h"

#include <numeric>
#include <stdexcept>
#include <utility>

namespace fresco {

// Low-numbered pages are taken and reused first, so the CPU backend touches no more KV cache memory than it needs.
PagePool::PagePool(int pages) : pages_(pages), free_(pages) {
  std::iota(free_.rbegin(), free_.rend(), 0);
  for (int page = 0; page < pages; ++page) pages_[page].place = not_idle_.insert(not_idle_.end(), page);
}

int PagePool::take() {
  if (unused_pages() == 0) throw std::logic_error("the KV cache has no free page");
  if (free_.empty()) forget(idle_.front());
  const int page = free_.back();
  free_.pop_back();
  pages_[page].users = 1;
  return page;
}

int PagePool::share(const PageKey& key) {
  const int page = index_.at(key);
  if (pages_[page].users++ == 0) not_idle_.splice(not_idle_.end(), idle_, pages_[page].place);
  return page;
}

int PagePool::withdraw(const PageKey& key) {
  const int page = share(key);
  forget(page);
  return page;
}

void PagePool::give_back(int page, bool worth_keeping) {
  if (--pages_[page].users > 0) return;
  if (pages_[page].key) {
    idle_.splice(worth_keeping ? idle_.end() : idle_.begin(), not_idle_, pages_[page].place);
  } else {
    free_.push_back(page);
  }
}

void PagePool::publish(int page, const PageKey& key) {
  if (const auto older = index_.find(key); older != index_.end()) forget(older->second);
  pages_[page].key = index_.emplace(key, page).first;
}

void PagePool::forget_all() {
  while (!index_.empty()) forget(index_.begin()->second);
}

void PagePool::forget(int page) {
  if (const auto key = std::exchange(pages_[page].key, std::nullopt)) index_.erase(*key);
  if (pages_[page].users > 0) return;
  not_idle_.splice(not_idle_.end(), idle_, pages_[page].place);
  free_.push_back(page);
}

}  // namespace fresco
