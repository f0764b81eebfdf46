#include "engine/batcher.h"

#include <algorithm>

#include "base/stopwatch.h"

namespace fresco {

void Batcher::start(const Ticket& ticket) {
  int slot = 0;
  while (std::ranges::any_of(running_, [&](Generation& other) { return other.sequence().slot() == slot; })) ++slot;
  try {
    running_.emplace_back(runner_, tokenizer_, lexicon_, ticket, slot);
  } catch (const std::exception& error) {
    fail(*ticket.channel, error);
  }
  drop_ended();
}

void Batcher::advance() {
  std::vector<Generation*> members;
  for (Generation& generation : running_) {
    if (generation.channel().cancelled()) {
      generation.finish(FinishReason::cancelled);
    } else {
      members.push_back(&generation);
    }
  }
  if (!members.empty()) run_pass(members);
  drop_ended();
}

void Batcher::cancel_all() {
  for (const Generation& generation : running_) generation.channel().cancel();
}

void Batcher::run_pass(const std::vector<Generation*>& members) {
  std::vector<Sequence*> sequences(members.size());
  std::ranges::transform(members, sequences.begin(), [](Generation* member) { return &member->sequence(); });
  const Stopwatch watch;
  std::vector<std::optional<Step>> steps;
  try {
    steps = runner_.advance(sequences);
  } catch (const std::exception& error) {
    if (members.size() == 1) {
      fail(members.front()->channel(), error);
    } else {  // whose work was too much for the device shows when each runs alone
      for (Generation* member : members) run_pass({member});
    }
    return;
  }
  const double seconds = watch.seconds();
  for (std::size_t i = 0; i < members.size(); ++i) {
    try {
      members[i]->record(steps[i], seconds);
    } catch (const std::exception& error) {
      fail(members[i]->channel(), error);
    }
  }
}

// A prompt's pages are published before any step has shown whether they are sound.
void Batcher::fail(Channel& channel, const std::exception& error) {
  std::ranges::for_each(runner_.pools(), &PagePool::forget_all);
  failed_ = runner_.backend().lost();
  channel.fail(error);
}

void Batcher::drop_ended() {
  running_.remove_if([](const Generation& generation) { return generation.channel().ended(); });
}

}  // namespace fresco
