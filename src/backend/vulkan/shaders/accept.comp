#version 460
// The end of a diffusion step, by the rules of backend/rules.h. A workgroup takes one segment, and a thread one row at
// a time. It is bound by latency.
#include "common.glsl"
#include "rules.glsl"

ARGUMENTS(CanvasArguments);

/// Every row's decision reads all rows, so what it needs of them is kept here.
const int kMaxCanvas = 4096;
shared float sort_keys[kMaxCanvas];
shared uint was_open[kMaxCanvas / 32];  // A bit for each row that no earlier step has revealed.
shared int changed_rows;
shared int accepted_rows;

bool reveals(Denoising rule) { return freezes(rule) || sampler_of(rule) == kConfidenceThreshold; }
bool was_revealed(Denoising rule, CanvasRow row) { return reveals(rule) && rule.step > 0 && byte_of(row.bytes, 1) != 0; }
bool is_open(int index) { return (was_open[index / 32] & (1u << (index % 32))) != 0; }

bool is_accepted(Denoising rule, int rows, int index) {
  if (!is_open(index)) return true;
  const float own = sort_keys[index];
  if (sampler_of(rule) != kConfidenceThreshold) {
    precise float entropy_before = 0;
    for (int i = 0; i < rows; ++i) {
      const bool surer = sort_keys[i] < own || (sort_keys[i] == own && i < index);
      if (surer && is_open(i)) entropy_before += sort_keys[i];
    }
    return entropy_before <= rule.entropy_bound;
  }
  if (own >= rule.threshold) return true;
  for (int i = 0; i < rows; ++i) {
    const bool surer = sort_keys[i] > own || (sort_keys[i] == own && i < index);
    if (surer && is_open(i)) return false;
  }
  return true;
}

/// `sort_keys` must hold the entropies.
void judge(Denoising rule, int rows, Statuses status) {
  precise float entropy = 0;
  for (int i = 0; i < rows; ++i) entropy += sort_keys[i];
  const int stable_steps = changed_rows == 0 && rule.step > 0 ? status.at[0].stable_steps + 1 : 0;
  const bool failed = !is_finite(entropy);
  const bool converged = !failed && stable_steps >= rule.stable_steps && entropy < rule.calm_entropy * float(rows);
  const bool all_revealed = reveals(rule) && accepted_rows == rows;
  status.at[0].stable_steps = stable_steps;
  status.at[0].bytes = two_flags(all_revealed || (converged && !freezes(rule)), failed);
}

CanvasRow advanced(Denoising rule, CanvasRow row, int index, int token, bool accepted) {
  row.last_input = token;
  const int chosen = freezes(rule) ? row.argmax : row.drawn;
  if (!was_revealed(rule, row)) row.next = accepted ? chosen : noise_token(rule, index, args.vocabulary);
  row.bytes = two_flags(accepted, accepted && reveals(rule));
  row.previous_argmax = row.argmax;
  return row;
}

void main() {
  const Segment segment = Segments(args.segments).at[gl_WorkGroupID.x];
  if (kind_of(segment) != kCanvas) return;
  const Denoising rule = segment.denoising;
  CanvasRows canvas = rows_of(args.slots, args.slot_length, segment.slot);

  if (thread_index() < was_open.length()) was_open[thread_index()] = 0;
  if (thread_index() == 0) changed_rows = accepted_rows = 0;
  barrier();
  for (int i = thread_index(); i < segment.rows; i += kThreads) {
    const CanvasRow row = canvas.at[i];
    sort_keys[i] = sampler_of(rule) == kConfidenceThreshold ? row.confidence : row.entropy;
    if (!was_revealed(rule, row)) atomicOr(was_open[i / 32], 1u << (i % 32));
    if (row.argmax != row.previous_argmax) atomicAdd(changed_rows, 1);
  }
  barrier();
  for (int i = thread_index(); i < segment.rows; i += kThreads) {
    const bool accepted = is_accepted(rule, segment.rows, i);
    if (accepted) atomicAdd(accepted_rows, 1);
    const int token = input_token(Rows(args.rows).at[segment.first_row + i], canvas, i);
    canvas.at[i] = advanced(rule, canvas.at[i], i, token, accepted);
  }
  barrier();
  for (int i = thread_index(); i < segment.rows; i += kThreads) sort_keys[i] = canvas.at[i].entropy;
  barrier();
  if (thread_index() == 0) judge(rule, segment.rows, status_of(args.slots, args.slot_length, segment.slot));
}
