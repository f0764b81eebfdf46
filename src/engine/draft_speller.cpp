#include "engine/draft_speller.h"

#include <algorithm>

namespace fresco {

std::vector<DraftSpan> DraftSpeller::spell(std::span<const Guess> guesses) const {
  std::vector<DraftSpan> spans;
  ReplyParser trial = parser_;
  const auto collect = [&](const Guess& guess) {
    for (Event& event : trial.take_events()) {
      if (auto* more = std::get_if<Text>(&event))
        spans.push_back({std::move(more->text), guess.confidence, guess.settled});
      if (auto* more = std::get_if<Reasoning>(&event))
        spans.push_back({std::move(more->text), guess.confidence, guess.settled, true});
    }
  };
  const int room = std::min(static_cast<int>(guesses.size()), tokens_left_);
  int row = 0;
  for (; row < room && !job_->stops.stops_at(guesses[row].token); ++row) {
    trial.push(guesses[row].token);
    if (job_->start.at_gap_edge(row)) trial.end_character();
    collect(guesses[row]);
  }
  if (row < room) {
    trial.finish(FinishReason::length);  // so that an open thought is not repeated as the answer
    collect(guesses[row]);
  }
  return spans;
}

}  // namespace fresco
