#version 460
// `CutPatches`. A workgroup takes one patch.
#include "common.glsl"
#include "patches.glsl"

ARGUMENTS(CutPatchesArguments);

void main() {
  const ivec2 grid = grid_at(args.grid);
  const int row = int(gl_WorkGroupID.x);
  if (row >= grid.x * grid.y) return;
  const ivec2 place = ivec2(row % grid.x, row / grid.x);

  const int kLineWords = kPatchValues / kPatchPixels / 4;
  for (int i = thread_index(); i < kPatchValues / 4; i += kThreads) {
    const int line = place.y * kPatchPixels + i / kLineWords;
    const uint word = Words(args.pixels).at[(line * grid.x + place.x) * kLineWords + i % kLineWords];
    const vec4 bytes = vec4((uvec4(word) >> uvec4(0, 8, 16, 24)) & 0xFFu);
    WordPairs(row_at(args.patches, row, 2 * kPatchValues)).at[i] = to_bf16(bytes * (2.0 / 255) - 1);
  }
  WordPairs by_column = WordPairs(row_at(args.position_table, place.x, 2 * args.hidden));
  WordPairs by_row = WordPairs(row_at(args.position_table, args.table_rows / 2 + place.y, 2 * args.hidden));
  for (int i = thread_index(); i < args.hidden / 4; i += kThreads) {
    Vec4s(row_at(args.positions, row, 4 * args.hidden)).at[i] = from_bf16(by_column.at[i]) + from_bf16(by_row.at[i]);
  }
}
