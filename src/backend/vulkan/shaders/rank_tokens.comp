#version 460
// Lists a row's most likely tokens in `results`, if its canvas asks for them. The best n tokens all lie in the n tiles
// with the highest tops, so only those tiles' logits are computed again.
#include "common.glsl"
#include "head.glsl"
#include "reduce.glsl"

shared int candidate_tiles[kMaxAlternatives];
shared float candidate_logits[kMaxAlternatives * kSummaryTokens];

/// Of equal logits, the lower token comes first.
bool comes_before(RankedToken a, RankedToken b) { return a.logit > b.logit || (a.logit == b.logit && a.token < b.token); }

const RankedToken kFirst = RankedToken(0, -kLowest);
const RankedToken kLast = RankedToken(0x7FFFFFFF, kLowest);

void consider(RankedToken candidate, RankedToken previous, inout RankedToken best) {
  if (comes_before(previous, candidate) && comes_before(candidate, best)) best = candidate;
}

RankedToken best_of_workgroup(RankedToken own) {
  const float logit = workgroup_max(own.logit);
  return RankedToken(workgroup_min(own.logit == logit ? own.token : kLast.token), logit);
}

void main() {
  if (!locate_row() || segment.denoising.ranked_tokens == 0) return;
  const int wanted = segment.denoising.ranked_tokens;
  const int tiles = min(wanted, tile_count());
  const RankedToken top = RankedToken(canvas.at[index].argmax, canvas.at[index].top_logit);

  RankedToken previous = kFirst;
  for (int place = 0; place < tiles; ++place) {
    RankedToken best = kLast;
    for (int tile = thread_index(); tile < tile_count(); tile += kThreads) {
      consider(RankedToken(tile, summary_of(tile).top_logit), previous, best);
    }
    previous = best_of_workgroup(best);
    const float logit = recomputed_logit(previous.token);
    if (thread_index() % kQuadLanes == 0) candidate_logits[place * kSummaryTokens + thread_index() / kQuadLanes] = logit;
    if (thread_index() == 0) candidate_tiles[place] = previous.token;
  }
  barrier();

  // The argmax that was reported must stay first, however the others are rounded.
  RankedTokens ranked = RankedTokens(row_at(args.results, place_in_slots(), 8 * kMaxAlternatives));
  if (thread_index() == 0) ranked.at[0] = top;
  previous = kFirst;
  for (int place = 1; place < wanted; ++place) {
    RankedToken best = kLast;
    for (int i = thread_index(); i < tiles * kSummaryTokens; i += kThreads) {
      const int token = candidate_tiles[i / kSummaryTokens] * kSummaryTokens + i % kSummaryTokens;
      if (token != top.token) consider(RankedToken(token, candidate_logits[i]), previous, best);
    }
    previous = best_of_workgroup(best);
    if (thread_index() == 0) ranked.at[place] = RankedToken(previous.token, min(previous.logit, top.logit));
  }
}
