#pragma once

#include <atomic>
#include <list>

#include "engine/generation.h"

namespace fresco {

/// Batches the running replies into shared forward passes. A reply that fails or is cancelled does not affect the
/// others.
class Batcher {
 public:
  Batcher(Runner& runner, const Tokenizer& tokenizer, const grammar::Lexicon& lexicon,
          CanvasPolicy policy = CanvasPolicy::fixed);

  [[nodiscard]] bool idle() const { return running_.empty(); }
  [[nodiscard]] bool has_free_slot() const { return std::ssize(running_) < runner_.plan().capacity.slots; }
  /// Whether a reply to this job could start in the free slot. None can while a running one waits for pages.
  [[nodiscard]] bool has_pages_for(const Job& job) const;
  /// Whether the device has had an error that only a new process can clear. Any thread may ask.
  [[nodiscard]] bool failed() const { return failed_; }

  void start(const Ticket& ticket);
  /// Ends the replies that were cancelled, and runs one pass of those others that have their pages.
  void advance();
  void cancel_all();

 private:
  /// If `work` throws, only this reply fails.
  template <class Work>
  void attempt(Channel& channel, const Work& work);
  [[nodiscard]] int free_slot() const;
  void limit_canvases(const std::vector<Generation*>& members);
  void run_pass(const std::vector<Generation*>& members);
  void fail(Channel& channel, const std::exception& error);
  void drop_ended();

  Runner& runner_;
  const Tokenizer& tokenizer_;
  const grammar::Lexicon& lexicon_;
  PageBudget budget_;
  bool lacks_pages_ = false;  // whether a running reply sat the last pass out
  std::optional<CanvasByLoad> by_load_;
  std::list<Generation> running_;  // in the order of their arrival
  std::atomic<bool> failed_ = false;
};

}  // namespace fresco
