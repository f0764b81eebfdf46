#version 460
// Cuts lists of rows into the tiles of a GEMM, whose grid is as large as any loads could need. The tiles that are left
// over get no rows. There is one workgroup, and a thread takes one list.
#include "common.glsl"

ARGUMENTS(ListTilesArguments);
ARRAY(ListTiles, ListTile, 4);

shared int tile_counts[kUsualThreads];

void main() {
  const int list = thread_index();
  const int load = list < args.lists ? Ints(args.loads).at[list] : 0;
  if (list < args.lists && is_set(args.loads_copy)) Ints(args.loads_copy).at[list] = load;
  tile_counts[list] = ceil_div(load, args.tile_rows);
  barrier();

  int before = 0;
  int total = 0;
  for (int i = 0; i < args.lists; ++i) {
    before += i < list ? tile_counts[i] : 0;
    total += tile_counts[i];
  }
  for (int i = 0; i < tile_counts[list]; ++i) {
    const int first = i * args.tile_rows;
    ListTiles(args.tiles).at[before + i] = ListTile(list, first, min(args.tile_rows, load - first));
  }
  for (int i = total + list; i < args.most_tiles; i += kThreads) ListTiles(args.tiles).at[i] = ListTile(0, 0, 0);
}
