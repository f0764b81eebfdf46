#include "schedule/sequence.h"

#include <algorithm>

#include "backend/rules.h"

namespace fresco {
namespace {

constexpr int kLeastNarrowedRows = 64;

}  // namespace

Sequence::Sequence(Prompt prompt, const SequencePlan& plan, int slot, PerPool<PagePool>& pools)
    : plan_(plan), slot_(slot), table_(pools, plan.window), text_(std::move(prompt)), tokens_left_(plan.max_tokens) {}

int Sequence::schedule(Batch& batch, int max_prompt_rows) {
  // Look up the prefix cache as late as possible, so that earlier requests have published more of the prefix.
  if (plan_.shares_prefix && !reused_tokens_ && max_prompt_rows > 0) {
    cursor_.position = table_.resume(text_, prompt_end());
    reused_tokens_ = cursor_.position;
  }
  begin_pass();
  const bool was_reading = is_reading_prompt();
  if (has_uncached_tokens()) add_chunk(batch, max_prompt_rows);
  const int prompt_rows = cursor_.position - before_pass_.position;
  if (has_uncached_tokens() || was_reading) return prompt_rows;
  if (plan_.autoregressive) {
    add_token(batch);
  } else {
    add_step(batch);
  }
  return prompt_rows;
}

void Sequence::publish_pages() {
  // A card sums a token row's attention in another order than a prompt row's, so its keys must not stand in for those.
  if (plan_.shares_prefix) table_.publish(text_, std::min(cursor_.position, first_token_row_));
}

void Sequence::pass_ran() {
  if (cursor_.step != before_pass_.step) pinned_.clear();
  shed_pages();
}

void Sequence::pass_failed() {
  cursor_ = before_pass_;
  shed_pages();
}

// Adds a prefill chunk. Each picture is a segment of its own, between the segments of the text around it.
void Sequence::add_chunk(Batch& batch, int max_rows) {
  int& position = cursor_.position;
  int end = std::min(position + max_rows, prompt_end());
  for (const PromptPicture& picture : text_.pictures) {
    if (picture.is_cut_at(end)) end = picture.position;
  }
  const PerPool<PageList> pages = table_.cover(position, end);
  auto picture = std::ranges::lower_bound(text_.pictures, position, {}, &PromptPicture::position);
  for (const int start = position; position < end;) {
    Segment segment{.adapter = text_.adapter, .position = position};
    const int text_end = picture != text_.pictures.end() ? std::min(picture->position, end) : end;
    int rows = text_end - position;
    if (rows == 0) {
      segment.kind = SegmentKind::image;
      segment.sliding_image = picture->sliding;
      rows = picture->tokens;
      batch.attach(*picture->picture);
      ++picture;
    }
    const auto tokens = std::span(text_.tokens).subspan(position, rows);
    if (position == start) {
      batch.add(segment, tokens, pages);
    } else {
      batch.extend(segment, tokens);
    }
    position += rows;
  }
}

void Sequence::commit(std::span<const Token> tokens) {
  text_.tokens.insert(text_.tokens.end(), tokens.begin(), tokens.end());
  tokens_left_ -= static_cast<int>(tokens.size());
  cursor_.step = 0;
  narrowed_rows_.reset();
  has_committed_ = true;
}

void Sequence::restart_block(BlockRestart width) {
  cursor_.step = 0;
  if (width == BlockRestart::as_wide) return;
  const int rows = canvas_rows();
  narrowed_rows_ = std::min(rows, std::max({rows / 2, kLeastNarrowedRows, plan_.min_canvas_length}));
}

int Sequence::canvas_rows() const {
  const int wanted = std::max(tokens_left_, plan_.min_canvas_length);
  return narrowed_rows_.value_or(std::min({wanted, plan_.max_canvas_length, limit_.rows}));
}

Denoising Sequence::rule_for_step() const {
  Denoising rule = plan_.denoising;
  rule.step = cursor_.step;
  const float share_left = static_cast<float>(steps_left()) / static_cast<float>(plan_.max_steps);
  rule.schedule = is_adaptive(rule) ? plan_.t_max : plan_.t_min + (plan_.t_max - plan_.t_min) * share_left;
  rule.least_schedule = std::max(plan_.t_min, kMinSchedule);
  // The confidence sampler keeps its accepted rows anyway.
  const bool load_freezes = limit_.freezes && rule.sampler != Sampler::confidence_threshold;
  rule.freezes = (rule.freezes || load_freezes) && !is_thawed_;
  rule.ranked_tokens = std::max(rule.ranked_tokens, ranked_tokens_);
  return rule;
}

// A block's start takes one draw of noise, and so does each step except the last allowed, whose noise is never read.
// With the debug canvas the count of draws shows in the output, so it has to match that of other engines.
void Sequence::add_step(Batch& batch) {
  auto& [position, step, draw] = cursor_;
  if (step == 0) {
    if (!narrowed_rows_) limit_ = next_limit_;
    is_thawed_ = false;
  }
  Denoising rule = rule_for_step();
  Tokens canvas = pinned_;
  canvas.resize(canvas_rows(), kFromLastStep);
  if (step == 0) {
    rule.draw = draw++;
    for (int row = 0; row < std::ssize(canvas); ++row) {
      if (canvas[row] == kFromLastStep) canvas[row] = noise_token(rule, row, plan_.vocabulary);
    }
  }
  step += 1;
  rule.draw = draw;
  if (steps_left() != 0) draw += 1;
  // The window of a block that is committed in the same pass reaches further back than the canvas's.
  batch.add(
      {.kind = SegmentKind::canvas, .adapter = text_.adapter, .slot = slot_, .position = position, .denoising = rule},
      canvas, table_.cover(before_pass_.position, position + static_cast<int>(canvas.size())));
}

void Sequence::add_token(Batch& batch) {
  Denoising rule = plan_.denoising;
  rule.draw = cursor_.draw++;
  const int position = cursor_.position++;
  first_token_row_ = std::min(first_token_row_, position);
  batch.add(
      {.kind = SegmentKind::token, .adapter = text_.adapter, .slot = slot_, .position = position, .denoising = rule},
      {&text_.tokens[position], 1}, table_.cover(before_pass_.position, position + 1));
}

Batch schedule_pass(std::span<Sequence* const> sequences, int prompt_rows, int prefill_chunk) {
  std::ranges::for_each(sequences, &Sequence::begin_pass);
  std::vector<Sequence*> order(sequences.begin(), sequences.end());
  std::ranges::stable_sort(order, {}, &Sequence::is_reading_prompt);
  Batch batch;
  for (Sequence* sequence : order) {
    const int limit = sequence->is_reading_prompt() ? std::max(prefill_chunk, 0) : prompt_rows;
    const int rows = sequence->schedule(batch, limit);
    prompt_rows -= rows;
    prefill_chunk -= rows;
    if (sequence->is_reading_prompt()) prefill_chunk = 0;  // no later prompt overtakes a picture that waits for room
  }
  return batch;
}

}  // namespace fresco
