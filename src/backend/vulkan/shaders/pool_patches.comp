#version 460
// `PoolPatches`. A workgroup takes one soft token.
#include "common.glsl"
#include "patches.glsl"

ARGUMENTS(PoolPatchesArguments);

void main() {
  const ivec2 grid = grid_at(args.grid);
  const int token = int(gl_WorkGroupID.x);
  const int pooled = args.side * args.side;
  if (token >= grid.x * grid.y / pooled) return;
  const int tokens_across = grid.x / args.side;
  const int corner = (token / tokens_across * grid.x + token % tokens_across) * args.side;
  for (int i = thread_index(); i < args.width / 4; i += kThreads) {
    vec4 sum = vec4(0);
    for (int index = 0; index < pooled; ++index) {
      sum += Vec4s(row_at(args.source, corner + index / args.side * grid.x + index % args.side, 4 * args.width)).at[i];
    }
    const vec4 scaled_mean = sum * args.scale / float(pooled);
    Vec4s(row_at(args.target, token, 4 * args.width)).at[i] = (scaled_mean - Vec4s(args.bias).at[i]) * Vec4s(args.norm_weight).at[i];
  }
}
