#version 460
// `Embed`. A workgroup takes one row.
#include "common.glsl"
#include "rules.glsl"

ARGUMENTS(EmbedArguments);

void main() {
  const int row = int(gl_WorkGroupID.x);
  const int row_bytes = 4 * args.hidden;
  const Row entry = Rows(args.rows).at[row];
  if (entry.segment == kPadding) {
    for (int i = thread_index(); i < args.hidden / 4; i += kThreads) {
      Vec4s(row_at(args.target, row, row_bytes)).at[i] = vec4(0);
      if (row < args.canvas_rows) Vec4s(row_at(args.soft_target, row, row_bytes)).at[i] = vec4(0);
    }
    return;
  }
  const Segment segment = Segments(args.segments).at[entry.segment];
  const int index = row - segment.first_row;
  const int token = input_token(entry, rows_of(args.slots, args.slot_length, segment.slot), index);
  Vec4s target = Vec4s(row_at(args.target, row, row_bytes));
  for (int i = thread_index(); i < args.hidden / 4; i += kThreads) {
    if (kind_of(segment) == kImage) {
      target.at[i] = Vec4s(row_at(args.soft_tokens, segment.first_soft_token + index, row_bytes)).at[i];
    } else {
      target.at[i] = args.scale * from_bf16(WordPairs(row_at(args.table, token, 2 * args.hidden)).at[i]);
    }
    if (kind_of(segment) != kCanvas) continue;
    Vec4s state = Vec4s(row_at(args.soft_state, segment.slot * args.slot_length + index, row_bytes));
    Vec4s(row_at(args.soft_target, row, row_bytes)).at[i] = segment.denoising.step > 0 ? state.at[i] : vec4(0);
  }
}
