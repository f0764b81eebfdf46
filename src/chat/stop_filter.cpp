#include "chat/stop_filter.h"

#include <algorithm>

namespace fresco {

Text StopFilter::push(Text more) {
  if (stopped()) return {};
  std::size_t start = released_bytes_ + held_.size();
  held_ += more.text;
  for (TokenOdds& odds : more.odds) {
    const std::size_t bytes = odds.chosen.bytes.size();
    held_odds_.emplace_back(start, std::move(odds));
    start += bytes;
  }

  if (is_suspended_) return flush();

  std::size_t match = std::string::npos;
  for (const std::string& stop : stops_) {
    if (const std::size_t at = held_.find(stop); at < match) {
      match = at;
      found_ = stop;
    }
  }
  if (stopped()) {
    held_.resize(match);
    return flush();
  }
  const auto may_start_stop = [&](std::size_t at) {
    const std::string_view tail = std::string_view(held_).substr(at);
    return std::ranges::any_of(stops_, [&](const std::string& stop) { return stop.starts_with(tail); });
  };
  std::size_t safe = 0;
  while (safe < held_.size() && !may_start_stop(safe)) ++safe;
  return release(safe);
}

Text StopFilter::release(std::size_t bytes) {
  Text released{held_.substr(0, bytes)};
  held_.erase(0, bytes);
  released_bytes_ += bytes;
  for (; !held_odds_.empty() && held_odds_.front().first < released_bytes_; held_odds_.pop_front()) {
    released.odds.push_back(std::move(held_odds_.front().second));
  }
  return released;
}

}  // namespace fresco
