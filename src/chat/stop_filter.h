#pragma once

#include <deque>
#include <string>
#include <vector>

#include "fresco/events.h"

namespace fresco {

/// Passes the answer on up to the first stop string, holding back whatever may yet become one.
class StopFilter {
 public:
  explicit StopFilter(std::vector<std::string> stops) : stops_(std::move(stops)) {}

  /// Takes more text with the logprobs of its tokens, and returns the part that cannot belong to a stop string.
  Text push(Text more);
  /// Returns the text that was held back.
  Text flush() { return release(held_.size()); }

  /// While the filter is suspended, all text passes.
  void suspend(bool suspended) { is_suspended_ = suspended; }

  [[nodiscard]] bool stopped() const { return !found_.empty(); }
  /// The stop string that was found.
  [[nodiscard]] const std::string& found() const { return found_; }

 private:
  Text release(std::size_t bytes);

  std::vector<std::string> stops_;
  std::string held_;
  std::size_t released_bytes_ = 0;
  std::deque<std::pair<std::size_t, TokenOdds>> held_odds_;  // each with its token's byte offset in the answer
  std::string found_;
  bool is_suspended_ = false;
};

}  // namespace fresco
