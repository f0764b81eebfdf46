#include "schedule/page_table.h"

#include <algorithm>
#include <ranges>

#include "backend/rules.h"

namespace fresco {
namespace {

/// A later turn often differs from the last few tokens of a prompt, so it resumes a page or two earlier.
constexpr int kResumeMargin = 2 * kPageTokens;

/// A picture's soft tokens attend to each other, so no pass can start among them. This gives the start of the picture
/// that `position` falls inside, or else `position` itself.
int pass_start_before(const Prompt& prompt, int position) {
  const auto is_cut = [&](const PromptPicture& picture) { return picture.is_cut_at(position); };
  const auto picture = std::ranges::find_if(prompt.pictures, is_cut);
  return picture != prompt.pictures.end() ? picture->position : position;
}

}  // namespace

// The last pages are given back first, and so are evicted first: a page is of no use without those before it.
PageTable::~PageTable() {
  for (const Pool pool : {kSlidingPool, kGlobalPool}) {
    for (const int page : std::views::reverse(pages_[pool])) pools_[pool].give_back(page, true);
  }
}

int PageTable::resume(const Prompt& prompt, int length) {
  extend_keys(prompt, length / kPageTokens);
  // Reserve first, so that no page is lost to a failed allocation.
  for (std::vector<int>& pages : pages_) pages.reserve(keys_.size());
  int matched = 0;       // the global pool has pages [0, matched)
  int sliding_from = 0;  // the sliding pool has pages [sliding_from, matched)
  int position = 0;      // the furthest one from which a pass can start
  while (matched < std::ssize(keys_) && pools_[kGlobalPool].has(keys_[matched])) {
    const bool has_sliding = pools_[kSlidingPool].has(keys_[matched]);
    matched += 1;
    if (!has_sliding) sliding_from = matched;
    const int start = pass_start_before(prompt, matched * kPageTokens);
    if (sliding_from <= window_page(start) && can_write_from(start)) position = start;
  }
  resume_points_ = {position, pass_start_before(prompt, matched * kPageTokens), length,
                    pass_start_before(prompt, length / kPageTokens * kPageTokens)};
  published_ = position / kPageTokens;
  first_page_[kSlidingPool] = window_page(position);
  for (const Pool pool : {kSlidingPool, kGlobalPool}) {
    for (int page = first_page_[pool]; page < published_; ++page) {
      pages_[pool].push_back(pools_[pool].share(keys_[page]));
    }
    if (position % kPageTokens != 0) pages_[pool].push_back(pools_[pool].withdraw(keys_[published_]));
  }
  return position;
}

// A pass that starts inside a page keeps that page's first rows and writes the rest, so nobody else may be reading it.
bool PageTable::can_write_from(int position) const {
  const auto is_idle = [&](const PagePool& pool) { return pool.is_idle(keys_[position / kPageTokens]); };
  return position % kPageTokens == 0 || std::ranges::all_of(pools_, is_idle);
}

PerPool<PageList> PageTable::cover(int begin, int end) {
  std::vector<int>& sliding = pages_[kSlidingPool];
  const int passed = window_page(begin) - first_page_[kSlidingPool];
  for (const int page : std::views::take(sliding, passed)) {
    pools_[kSlidingPool].give_back(page, is_near_resume_point(first_page_[kSlidingPool]));
    first_page_[kSlidingPool] += 1;
  }
  sliding.erase(sliding.begin(), sliding.begin() + passed);

  PerPool<PageList> lists;
  for (const Pool pool : {kSlidingPool, kGlobalPool}) {
    std::vector<int>& pages = pages_[pool];
    const int wanted = ceil_div(end, kPageTokens) - first_page_[pool];
    while (std::ssize(pages) > wanted) {
      pools_[pool].give_back(pages.back(), /*worth_keeping=*/false);
      pages.pop_back();
    }
    pages.reserve(wanted);
    while (std::ssize(pages) < wanted) pages.push_back(pools_[pool].take());
    lists[pool] = {first_page_[pool], pages};
  }
  return lists;
}

void PageTable::publish(const Prompt& prompt, int end) {
  extend_keys(prompt, end / kPageTokens);
  for (; published_ < end / kPageTokens; ++published_) {
    for (const Pool pool : {kSlidingPool, kGlobalPool}) {
      pools_[pool].publish(pages_[pool][published_ - first_page_[pool]], keys_[published_]);
    }
  }
}

// Computes the keys of the first `pages` pages. A picture's digest enters the hash chain at the picture's first page.
// The page's tokens already tell where the picture starts and how long it is.
void PageTable::extend_keys(const Prompt& prompt, int pages) {
  for (int page = static_cast<int>(keys_.size()); page < pages; ++page) {
    PageKey key =
        keys_.empty() ? PageKey{.chain = sha256({bytes_of(prompt.salt), bytes_of(prompt.adapter)})} : keys_.back();
    std::copy_n(&prompt.tokens[area(page, kPageTokens)], kPageTokens, key.tokens.begin());
    key.chain = sha256({bytes_of(key.chain), bytes_of(key.tokens)});
    for (const PromptPicture& picture : prompt.pictures) {
      if (picture.position / kPageTokens == page) key.chain = sha256({bytes_of(key.chain), bytes_of(picture.digest)});
    }
    keys_.push_back(key);
  }
}

int PageTable::window_page(int position) const {
  return visible_keys({.position = position}, 0, window_).begin / kPageTokens;
}

bool PageTable::is_near_resume_point(int page) const {
  return std::ranges::any_of(resume_points_, [&](int point) {
    return page >= window_page(point - kResumeMargin) && page < ceil_div(point, kPageTokens);
  });
}

}  // namespace fresco
