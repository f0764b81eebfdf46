#include "schedule/sequence.h"

#include <algorithm>
#include <stdexcept>

#include "backend/rules.h"

namespace fresco {

Sequence::Sequence(Prompt prompt, const SequencePlan& plan, int slot, PerPool<PagePool>& pools)
    : plan_(plan),
      slot_(slot),
      tables_{PageTable(pools[kSlidingPool]), PageTable(pools[kGlobalPool])},
      tokens_(std::move(prompt.tokens)),
      pictures_(std::move(prompt.pictures)),
      tokens_left_(plan.max_tokens) {}

void Sequence::schedule(Batch& batch, int max_prompt_rows) {
  const int first_position = position_;
  if (has_uncached_tokens()) {
    add_chunk(batch, max_prompt_rows);
    if (has_uncached_tokens() || !has_committed_) return;
  }
  add_step(batch, first_position);
}

// Each picture is a segment of its own, between those of the text around it.
void Sequence::add_chunk(Batch& batch, int max_rows) {
  int end = std::min(position_ + max_rows, static_cast<int>(tokens_.size()));
  for (const PromptPicture& picture : std::span(pictures_).subspan(next_picture_)) {
    if (picture.position < end && end < picture.position + picture.tokens) end = picture.position;
  }
  if (end == position_) throw std::logic_error("a picture is longer than a chunk");
  const PerPool<PageList> pages = cover(position_, end);
  for (const int start = position_; position_ < end;) {
    const int picture_start = next_picture_ < pictures_.size() ? pictures_[next_picture_].position : end;
    SegmentKind kind = SegmentKind::prompt;
    int rows = std::min(picture_start, end) - position_;
    if (rows == 0) {
      kind = SegmentKind::image;
      rows = pictures_[next_picture_].tokens;
      batch.attach(*pictures_[next_picture_++].picture);
    }
    const auto tokens = std::span(tokens_).subspan(position_, rows);
    if (position_ == start) {
      batch.add({.kind = kind, .position = position_}, tokens, pages);
    } else {
      batch.extend(kind, tokens);
    }
    position_ += rows;
  }
}

void Sequence::commit(std::span<const Token> tokens) {
  tokens_.insert(tokens_.end(), tokens.begin(), tokens.end());
  tokens_left_ -= static_cast<int>(tokens.size());
  step_ = 0;
  has_committed_ = true;
}

// A block's start takes one draw of noise, and so does each step but the last allowed, whose noise nobody reads. The
// debug canvas makes that count visible, and other engines share it.
void Sequence::add_step(Batch& batch, int first_position) {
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
  batch.add({.kind = SegmentKind::canvas, .slot = slot_, .position = position_, .denoising = rule}, canvas,
            cover(first_position, position_ + static_cast<int>(canvas.size())));
}

PerPool<PageList> Sequence::cover(int first_position, int end) {
  return {tables_[kSlidingPool].cover(visible_keys({.position = first_position}, 0, plan_.window).begin, end),
          tables_[kGlobalPool].cover(0, end)};
}

}  // namespace fresco
