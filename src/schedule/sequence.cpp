#include "schedule/sequence.h"

#include <algorithm>

#include "backend/rules.h"

namespace fresco {

Sequence::Sequence(Tokens prompt, const SequencePlan& plan, int slot, PerPool<PagePool>& pools)
    : plan_(plan),
      slot_(slot),
      tables_{PageTable(pools[kSlidingPool]), PageTable(pools[kGlobalPool])},
      tokens_(std::move(prompt)),
      tokens_left_(plan.max_tokens) {}

void Sequence::schedule(Batch& batch, int max_prompt_rows) {
  if (!has_uncached_tokens()) {
    add_step(batch);
    return;
  }
  const int rows = std::min(max_prompt_rows, static_cast<int>(tokens_.size()) - position_);
  add(batch, {.kind = SegmentKind::prompt, .position = position_}, std::span(tokens_).subspan(position_, rows));
  position_ += rows;
}

void Sequence::commit(std::span<const Token> tokens) {
  tokens_.insert(tokens_.end(), tokens.begin(), tokens.end());
  tokens_left_ -= static_cast<int>(tokens.size());
  step_ = 0;
}

// A block's start takes one draw of noise, and so does each step but the last allowed, whose noise nobody reads. The
// debug canvas makes that count visible, and other engines share it.
void Sequence::add_step(Batch& batch) {
  Denoising rule = plan_.denoising;
  Tokens canvas(std::min(plan_.max_canvas_length, std::max(tokens_left_, plan_.min_canvas_length)), kFromLastStep);
  if (step_ == 0) {
    rule.draw = draw_++;
    for (int row = 0; row < std::ssize(canvas); ++row) canvas[row] = noise_token(rule, row, plan_.vocabulary);
  }
  const float share_left = static_cast<float>(plan_.max_steps - step_) / static_cast<float>(plan_.max_steps);
  rule.schedule = plan_.t_min + (plan_.t_max - plan_.t_min) * share_left;
  rule.step = step_++;
  rule.draw = out_of_steps() ? draw_ : draw_++;
  add(batch, {.kind = SegmentKind::canvas, .slot = slot_, .position = position_, .denoising = rule}, canvas);
}

void Sequence::add(Batch& batch, const Segment& segment, std::span<const Token> tokens) {
  const int end = position_ + static_cast<int>(tokens.size());
  batch.add(segment, tokens,
            {tables_[kSlidingPool].cover(visible_keys(segment, 0, plan_.window).begin, end),
             tables_[kGlobalPool].cover(0, end)});
}

}  // namespace fresco
