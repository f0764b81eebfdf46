#pragma once

#include <memory>
#include <span>
#include <vector>

#include "backend/batch.h"
#include "schedule/pages.h"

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
  Denoising denoising;  ///< Its `draw`, `step` and `schedule` are the sequence's to set.
};

struct PromptPicture {
  int position = 0;  ///< Of its first soft token.
  int tokens = 0;
  std::shared_ptr<const Picture> picture;
};

struct Prompt {
  Tokens tokens;
  std::vector<PromptPicture> pictures;  ///< In order.
};

/// One request's way through the model: its prompt in chunks, then block after block of steps, each block but the last
/// committed to the cache. It decides what runs next and touches no tensor.
class Sequence {
 public:
  Sequence(Prompt prompt, const SequencePlan& plan, int slot, PerPool<PagePool>& pools);

  /// Adds the next piece of work: up to `max_prompt_rows` tokens that the cache lacks, or else one step. A picture is
  /// never cut, and must fit that many. A committed block shares its pass with the next block's first step.
  void schedule(Batch& batch, int max_prompt_rows);

  /// Whether the block has had all the steps it may.
  [[nodiscard]] bool out_of_steps() const { return step_ == plan_.max_steps; }

  /// Ends the block with these tokens; they enter the cache before the next block starts.
  void commit(std::span<const Token> tokens);

  /// Starts the block again, from new noise.
  void restart_block() { step_ = 0; }

  [[nodiscard]] int cached_tokens() const { return position_; }
  [[nodiscard]] bool has_uncached_tokens() const { return position_ < std::ssize(tokens_); }
  [[nodiscard]] int tokens_left() const { return tokens_left_; }

 private:
  void add_chunk(Batch& batch, int max_rows);
  void add_step(Batch& batch, int first_position);
  /// `first_position` is that of the first row in the pass, whose window reaches furthest back.
  PerPool<PageList> cover(int first_position, int end);

  SequencePlan plan_;
  int slot_;
  PerPool<PageTable> tables_;
  Tokens tokens_;  // the prompt and the committed blocks
  std::vector<PromptPicture> pictures_;
  std::size_t next_picture_ = 0;
  int position_ = 0;
  int tokens_left_;
  int step_ = 0;
  int draw_ = 0;
  bool has_committed_ = false;
};

}  // namespace fresco
