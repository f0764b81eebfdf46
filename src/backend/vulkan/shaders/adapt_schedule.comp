#version 460
// `adapt_schedule` of backend/rules.h. One thread takes a canvas, so that it sums in the host's order.
#include "common.glsl"
#include "rules.glsl"

ARGUMENTS(CanvasArguments);

void main() {
  const Segment segment = Segments(args.segments).at[gl_WorkGroupID.x];
  const Denoising rule = segment.denoising;
  if (kind_of(segment) != kCanvas || !is_adaptive(rule) || thread_index() != 0) return;
  CanvasRows canvas = rows_of(args.slots, args.slot_length, segment.slot);
  Statuses status = status_of(args.slots, args.slot_length, segment.slot);

  float sum = 0;
  float open_sum = 0;
  int open_rows = 0;
  for (int i = 0; i < segment.rows; ++i) {
    const CanvasRow row = canvas.at[i];
    const bool is_open = rule.step > 0 && !was_accepted(row);
    sum += row.untempered_entropy;
    open_sum += is_open ? row.untempered_entropy : 0;
    open_rows += int(is_open);
  }
  const float entropy = open_rows > 0 ? open_sum / float(open_rows) : sum / float(segment.rows);
  if (rule.step == 0) {
    const float kLeastFirstEntropy = 1e-8;
    status.at[0].first_entropy = max(entropy, kLeastFirstEntropy);
    status.at[0].schedule = rule.schedule;
    return;
  }
  const float share_left = sqrt(max(entropy, 0) / status.at[0].first_entropy);
  status.at[0].schedule = min(status.at[0].schedule, mix(rule.least_schedule, rule.schedule, share_left));
}
