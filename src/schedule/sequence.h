#pragma once

#include <algorithm>
#include <climits>
#include <optional>
#include <span>

#include "schedule/canvas_by_load.h"
#include "schedule/page_budget.h"
#include "schedule/page_table.h"

namespace fresco {

/// How a request is denoised, with every default filled in.
struct SequencePlan {
  int max_tokens = 0;
  int max_steps = 1;
  int min_canvas_length = 1;
  int max_canvas_length = 1;
  float t_min = 1;
  float t_max = 1;
  int vocabulary = 0;
  int window = 0;
  bool shares_prefix = false;   ///< Whether the sequence reads and feeds the prefix cache.
  bool autoregressive = false;  ///< If so, a step reads the last token, and a block is the next one.
  Denoising denoising;          ///< The sequence sets `draw`, `step` and `schedule` for each step.
  bool follows_load = false;    ///< Whether `limit_canvas` applies.

  /// The global pages of a sequence with this many tokens so far, and this many left in its budget.
  [[nodiscard]] PageClaim claim(int tokens, int tokens_left) const {
    const int end = tokens + max_canvas_length;
    return {ceil_div(end, kPageTokens), ceil_div(end + std::max(tokens_left, 0), kPageTokens)};
  }
};

enum class BlockRestart : std::uint8_t {
  as_wide,
  narrower,  ///< Halves the rows for this block alone, but not below 64 or `min_canvas_length`.
};

/// Schedules one reply's work: a chunked prefill, and then the denoising steps of block after block. Every block but
/// the last is committed to the KV cache. A sequence decides what runs next and touches no tensor.
class Sequence {
 public:
  Sequence(Prompt prompt, const SequencePlan& plan, int slot, PerPool<PagePool>& pools);

  /// Adds the next piece of work: up to `max_prompt_rows` tokens that the cache lacks, or else one step. A picture is
  /// never cut, and waits until it fits. A committed block shares its pass with the next block's first step. Returns
  /// how many prompt rows it added.
  int schedule(Batch& batch, int max_prompt_rows);
  /// Marks the place to which `pass_failed` goes back, even if the pass fails before this sequence is scheduled.
  void begin_pass() { before_pass_ = cursor_; }
  /// Offers the prefix cache the pages that the pass has filled. Call it before `pass_ran`.
  void publish_pages();
  /// Call one of these after each pass. Neither allocates. After a failed pass, the same work is scheduled again.
  void pass_ran();
  void pass_failed();

  /// Makes the next step read these tokens. A `kFromLastStep` row reads what the previous step left there, or noise at
  /// a block's first step.
  void pin(Tokens canvas) { pinned_ = std::move(canvas); }
  /// From now on, steps list at least this many of each row's most likely tokens.
  void rank_tokens(int count) { ranked_tokens_ = count; }

  /// Blocks that start from now on keep this limit, if the plan follows the load.
  void limit_canvas(CanvasLimit limit) { next_limit_ = plan_.follows_load ? limit : CanvasLimit{}; }
  /// Lets frozen rows change again for the rest of this block, which then ends by the usual rule.
  void thaw() { is_thawed_ = true; }

  /// Ends the block with these tokens; they enter the cache before the next block starts.
  void commit(std::span<const Token> tokens);
  /// Starts the block again, from new noise.
  void restart_block(BlockRestart width);
  /// Lowers the budget, if more than this is left.
  void limit_tokens_left(int tokens) { tokens_left_ = std::min(tokens_left_, tokens); }

  [[nodiscard]] const SequencePlan& plan() const { return plan_; }
  [[nodiscard]] PageClaim claim() const { return plan_.claim(static_cast<int>(text_.tokens.size()), tokens_left_); }
  [[nodiscard]] int slot() const { return slot_; }
  [[nodiscard]] int max_rows() const { return plan_.max_canvas_length; }
  /// How many more steps the block may take.
  [[nodiscard]] int steps_left() const { return plan_.max_steps - cursor_.step; }
  [[nodiscard]] int cached_tokens() const { return cursor_.position; }
  /// The prompt tokens that were found in the prefix cache.
  [[nodiscard]] int reused_tokens() const { return reused_tokens_.value_or(0); }
  [[nodiscard]] bool has_uncached_tokens() const { return cursor_.position < prompt_end(); }
  [[nodiscard]] bool is_reading_prompt() const { return has_uncached_tokens() && !has_committed_; }
  [[nodiscard]] int tokens_left() const { return tokens_left_; }

 private:
  struct Cursor {
    int position = 0;
    int step = 0;
    int draw = 0;
  };

  void add_chunk(Batch& batch, int max_rows);
  void add_step(Batch& batch);
  void add_token(Batch& batch);
  [[nodiscard]] int canvas_rows() const;
  [[nodiscard]] Denoising rule_for_step() const;
  /// The position at which prefill ends. In autoregressive mode, the last token is left for the decode step.
  [[nodiscard]] int prompt_end() const {
    return static_cast<int>(text_.tokens.size()) - (plan_.autoregressive ? 1 : 0);
  }
  /// Gives back the pages that are only needed during a pass, so that the sliding pool holds just the window.
  void shed_pages() { table_.cover(cursor_.position, cursor_.position); }

  SequencePlan plan_;
  int slot_;
  PageTable table_;
  Prompt text_;  // the prompt and the committed blocks
  Cursor cursor_;
  Cursor before_pass_;
  std::optional<int> reused_tokens_;  // set once the prefix cache has been searched
  int tokens_left_;
  std::optional<int> narrowed_rows_;  // set if this block was restarted with a narrower canvas
  int first_token_row_ = INT_MAX;     // The position of the first autoregressive step.
  CanvasLimit next_limit_;
  CanvasLimit limit_;  // that of the current block
  bool is_thawed_ = false;
  bool has_committed_ = false;
  Tokens pinned_;
  int ranked_tokens_ = 0;
};

/// Builds one forward pass for these sequences, which are in the order of their arrival. Every sequence that can take a
/// step does. Committed blocks hold a reply up, so they come first, and may have `prompt_rows` together. Prompts get
/// what the blocks leave of `prefill_chunk`, first come, first served. If this throws, call `pass_failed` on each
/// sequence.
Batch schedule_pass(std::span<Sequence* const> sequences, int prompt_rows, int prefill_chunk);

}  // namespace fresco
