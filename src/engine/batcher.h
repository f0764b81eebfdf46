#pragma once

#include <atomic>
#include <list>

#include "engine/generation.h"

namespace fresco {

/// Batches the running replies into shared forward passes. A reply that fails or is cancelled does not affect the
/// others.
class Batcher {
 public:
  Batcher(Runner& runner, const Tokenizer& tokenizer, const grammar::Lexicon& lexicon)
      : runner_(runner), tokenizer_(tokenizer), lexicon_(lexicon) {}

  [[nodiscard]] bool idle() const { return running_.empty(); }
  /// The memory plan gives each slot a whole context, so a free one is all that a reply needs.
  [[nodiscard]] bool has_room() const { return std::ssize(running_) < runner_.plan().capacity.slots; }
  /// Whether the device has had an error that only a new process can clear. Any thread may ask.
  [[nodiscard]] bool failed() const { return failed_; }

  void start(const Ticket& ticket);
  /// Ends the replies that were cancelled, and runs one pass of the others.
  void advance();
  void cancel_all();

 private:
  /// If `work` throws, only this reply fails.
  template <class Work>
  void attempt(Channel& channel, const Work& work);
  void run_pass(const std::vector<Generation*>& members);
  void fail(Channel& channel, const std::exception& error);
  void drop_ended();

  Runner& runner_;
  const Tokenizer& tokenizer_;
  const grammar::Lexicon& lexicon_;
  std::list<Generation> running_;  // in the order of their arrival
  std::atomic<bool> failed_ = false;
};

}  // namespace fresco
