#version 460
// The router's choice for one row, from the splits of its scores. A thread takes one expert, and finds its place by
// counting the experts that beat it.
#include "common.glsl"
#include "batch.glsl"

ARGUMENTS(ChooseArguments);

const int kMaxTopK = 32;
shared float scores[kUsualThreads];
shared int chosen[kMaxTopK];

void main() {
  const int row = int(gl_WorkGroupID.x);
  const int expert = thread_index();
  float score = 0;
  for (int split = 0; split < args.splits && expert < args.experts; ++split) {
    score += Floats(row_at(args.scores, split * args.row_count + row, 4 * args.experts)).at[expert];
  }
  score = is_nan(score) ? kLowest : score * args.score_scale;
  scores[expert] = score;
  barrier();

  int place = 0;
  for (int other = 0; other < args.experts; ++other) {
    place += int(scores[other] > score || (scores[other] == score && other < expert));
  }
  if (expert < args.experts && place < args.top_k) chosen[place] = expert;
  barrier();

  const int k = thread_index();
  if (k >= args.top_k) return;
  const float top = scores[chosen[0]];
  float mass = 0;
  for (int i = 0; i < args.top_k; ++i) mass += exp(scores[chosen[i]] - top);
  const int index = row * args.top_k + k;
  Choice choice = Choice(chosen[k], exp(scores[chosen[k]] - top) / mass * Floats(args.expert_scales).at[chosen[k]]);
  if (is_set(args.pinned)) choice = Choices(args.pinned).at[index];
  Choices(args.choices).at[index] = choice;

  if (Rows(args.rows).at[row].segment == kPadding) return;
  const int entry = choice.expert * args.row_count + atomicAdd(Ints(args.loads).at[choice.expert], 1);
  Ints(args.listed_rows).at[entry] = row;
  Ints(args.listed_choices).at[entry] = index;
}
