#version 460
// Every GEMM: dense or over lists of rows, with weights of any encoding. A workgroup takes a tile of rows (x) and of
// outputs (y), and one split of the inputs (z). Neighbours in the grid share their weights, so those are read once.
//
// At each step the threads decode a slab of weights from their registers into shared memory, start the loads of the
// next slab, and multiply. With many rows it is bound by shared memory, and with few by the latency of the loads.
#include "common.glsl"

ARGUMENTS(GemmArguments);
layout(constant_id = kTileRowsId) const int kTileRows = 64;
layout(constant_id = kTileOutputsId) const int kTileOutputs = 128;
#ifdef FLOAT
layout(constant_id = kDepthId) const int kDepth = 32;
#else
layout(constant_id = kDepthId) const int kDepth = 64;
#endif
layout(constant_id = kStoreId) const int kStore = kStoresBf16;
layout(constant_id = kHasListsId) const bool kHasLists = false;
/// It sums the rows of a bf16 matrix, and the inputs are the head's `exps`.
layout(constant_id = kTransposedId) const bool kTransposed = false;

const int kSumTiles = 1;
/// The head's list mostly fills its tiles, and the branches would cost it a quarter of its speed.
const bool kSkipsRows = kHasLists && !kTransposed;
#include "tile.glsl"

const int kStagedRows = kTileRows < 32 ? kTileRows : 32;
const int kInputSlab = 0;
const int kWeightSlab = kTileRows * kSlabStride;
const int kSlabsEnd = kWeightSlab + (kTransposed ? kDepth * kTransposedStride : kTileOutputs * kSlabStride);
shared uvec4 memory[kSlabsEnd > kStagedRows * kSumStride ? kSlabsEnd : kStagedRows * kSumStride];

#include "multiply.glsl"
#include "units.glsl"

CONSTANT_ARRAY(ListTiles, ListTile, 4);

ListTile tile;
int first_input;
int end_input;

/// The row of the source or of the target that a row of the tile stands for.
int listed_row(Address lists, int row) {
  return kHasLists ? Ints(lists).at[tile.list * args.rows + tile.first + row] : tile.first + row;
}

/// The row of the matrix. For a GeGLU, the tile's first half is the gate's and its second half the up projection's.
int weight_row(int index) {
  if (kStore != kStoresGeglu) return min(int(gl_WorkGroupID.y) * kTileOutputs + index, args.outputs - 1);
  const int width = args.outputs / 2;
  const int kHalf = kTileOutputs / 2;
  return index / kHalf * width + min(int(gl_WorkGroupID.y) * kHalf + index % kHalf, width - 1);
}

#include "gemm_loads.glsl"
#include "gemm_stores.glsl"

void main() {
  Address weights = args.weights;
  if (kHasLists) {
    tile = ListTiles(args.tiles).at[gl_WorkGroupID.x];
    if (tile.count == 0) return;
    weights = args.list_bytes != 0 ? row_at(weights, tile.list, args.list_bytes) : Addresses(weights).at[tile.list];
  } else {
    const int first_row = int(gl_WorkGroupID.x) * kTileRows;
    tile = ListTile(0, first_row, min(kTileRows, args.rows - first_row));
  }
  first_input = int(gl_WorkGroupID.z) * args.split_inputs;
  end_input = min(first_input + args.split_inputs, args.inputs);

  prepare_levels();
  locate_weights(weights);
  load_weights(first_input);
  locate_inputs();
  load_inputs(first_input);
  clear_sums(0);
  for (int k = first_input; k < end_input; k += kDepth) {
    barrier();
    put_weights();
    put_inputs();
    if (k + kDepth < end_input) {
      load_weights(k + kDepth);
      load_inputs(k + kDepth);
    }
    barrier();
    multiply(0, kInputSlab, kWeightSlab, kTransposed, tile.count);
  }

  for (int first_row = 0; first_row < tile.count; first_row += kStagedRows) {
    barrier();
    stage_sums(0, first_row, kStagedRows, kTransposed);
    barrier();
    store_rows(first_row, min(kStagedRows, tile.count - first_row));
  }
}
