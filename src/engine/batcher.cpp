#include "engine/batcher.h"

#include <algorithm>

#include "base/stopwatch.h"

namespace fresco {
namespace {

PageClaim first_claim(const Job& job) {
  return job.plan.claim(static_cast<int>(job.prompt.tokens.size()), job.plan.max_tokens);
}

}  // namespace

Batcher::Batcher(Runner& runner, const Tokenizer& tokenizer, const grammar::Lexicon& lexicon, CanvasPolicy policy)
    : runner_(runner),
      tokenizer_(tokenizer),
      lexicon_(lexicon),
      budget_(runner.plan().capacity.pages[kGlobalPool], runner.plan().capacity.slots) {
  if (policy == CanvasPolicy::load) by_load_.emplace();
}

template <class Work>
void Batcher::attempt(Channel& channel, const Work& work) {
  try {
    work();
  } catch (const std::exception& error) {
    fail(channel, error);
  }
}

bool Batcher::has_pages_for(const Job& job) const {
  return idle() || (!lacks_pages_ && budget_.allows(free_slot(), first_claim(job)));
}

void Batcher::start(const Ticket& ticket) {
  const int slot = free_slot();
  attempt(*ticket.channel, [&] {
    running_.emplace_back(runner_, tokenizer_, lexicon_, ticket, slot);
    budget_.grant(slot, first_claim(*ticket.job));  // if this is refused, `advance` asks again
  });
  drop_ended();
}

void Batcher::advance() {
  try {
    std::vector<Generation*> members;
    lacks_pages_ = false;
    for (Generation& generation : running_) {
      if (generation.channel().cancelled()) {
        attempt(generation.channel(), [&] { generation.finish(FinishReason::cancelled); });
      } else if (budget_.grant(generation.sequence().slot(), generation.sequence().claim())) {
        members.push_back(&generation);
      } else {
        lacks_pages_ = true;
      }
    }
    limit_canvases(members);
    if (!members.empty()) run_pass(members);
  } catch (const std::bad_alloc& error) {
    for (const Generation& generation : running_) {
      if (!generation.channel().ended()) fail(generation.channel(), error);
    }
  }
  drop_ended();
}

void Batcher::cancel_all() {
  for (const Generation& generation : running_) generation.channel().cancel();
}

int Batcher::free_slot() const {
  int slot = 0;
  while (std::ranges::any_of(running_, [&](const Generation& other) { return other.sequence().slot() == slot; }))
    ++slot;
  return slot;
}

// An autoregressive reply adds only one row to a pass, so it is no load.
void Batcher::limit_canvases(const std::vector<Generation*>& members) {
  if (!by_load_) return;
  const auto denoises = [](const Generation* member) { return !member->sequence().plan().autoregressive; };
  const CanvasLimit limit = by_load_->limit_for(static_cast<int>(std::ranges::count_if(members, denoises)));
  for (Generation* member : members) member->sequence().limit_canvas(limit);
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
    } else {
      // Run each request alone, so that only the one that caused the failure gets the error.
      for (Generation* member : members) run_pass({member});
    }
    return;
  }
  const double seconds = watch.seconds();
  for (std::size_t i = 0; i < members.size(); ++i) {
    attempt(members[i]->channel(), [&] { members[i]->record(steps[i], seconds); });
  }
}

// A prompt's pages enter the prefix cache before any step has shown that they hold no NaN, so a failure empties it. A
// refusal by the request's memory meter says nothing about the pages.
void Batcher::fail(Channel& channel, const std::exception& error) {
  const auto* ours = dynamic_cast<const Error*>(&error);
  const bool is_refusal = ours != nullptr && (ours->kind() == ErrorKind::busy || ours->kind() == ErrorKind::too_large);
  if (!is_refusal) std::ranges::for_each(runner_.pools(), &PagePool::forget_all);
  failed_ = runner_.backend().lost();
  channel.fail(error);
}

void Batcher::drop_ended() {
  running_.remove_if([&](const Generation& generation) {
    if (!generation.channel().ended()) return false;
    budget_.release(generation.sequence().slot());
    return true;
  });
}

}  // namespace fresco
