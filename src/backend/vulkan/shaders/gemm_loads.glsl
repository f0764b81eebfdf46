// How gemm.comp gets its slabs. `locate_` is called once, `load_` reads a slab into registers, and `put_` stores that in
// shared memory. What lies beyond the last input is zero.

/// The chunks that one row of a slab is loaded from.
#ifdef INT8
const int kRowLoads = kInt8RunBytes / 16;
int input_row_chunks() { return args.inputs / kInt8RunValues * kRowLoads; }
#else
const int kRowLoads = kDepth / 8;
int input_row_chunks() { return args.inputs / 8; }
#endif
const int kInputLoads = (kTileRows * kRowLoads + kThreads - 1) / kThreads;

uint input_starts[kInputLoads];  // In chunks from the start of the source.
uvec4 loaded_inputs[kInputLoads];
float loaded_factors[kInputLoads];

/// The row and the chunk that a thread's load is for, in a slab whose rows take `row_loads`.
ivec2 place_of_load(int load, int row_loads) {
  const uint index = gl_LocalInvocationIndex + uint(load * kThreads);
  return ivec2(index / uint(row_loads), index % uint(row_loads));
}

void locate_inputs() {
  EACH(i, kInputLoads) {
    const ivec2 place = place_of_load(i, kRowLoads);
    input_starts[i] = uint(listed_row(args.source_rows, min(place.x, tile.count - 1))) * uint(input_row_chunks()) + uint(place.y);
  }
}

/// A dense tile repeats its last row, which saves a branch.
bool has_input_row(int row) { return row < (kHasLists ? tile.count : kTileRows); }

void load_inputs(int k) {
  EACH(i, kInputLoads) {
    const ivec2 place = place_of_load(i, kRowLoads);
    const uint chunk = input_starts[i] + uint(k) / uint(kDepth) * uint(kRowLoads);
    const bool is_inside = has_input_row(place.x) && (kKind != kBf16 || k + 8 * place.y < end_input);
    loaded_inputs[i] = uvec4(0);
    if (is_inside) loaded_inputs[i] = ConstantChunks(args.source).at[chunk];
    if (kTransposed) loaded_factors[i] = Floats(args.source_scales).at[chunk / uint(kSummaryTokens / 8)];
  }
}

void put_inputs() {
  EACH(i, kInputLoads) {
    const ivec2 place = place_of_load(i, kRowLoads);
    if (!has_input_row(place.x)) continue;
    const int row = kInputSlab + place.x * kSlabStride;
    const uvec4 chunk = loaded_inputs[i];
#ifndef INT8
    if (kTransposed) {
      put_eight(row, place.y, from_bf16(chunk.xy) * loaded_factors[i], from_bf16(chunk.zw) * loaded_factors[i]);
      continue;
    }
#endif
#ifdef FLOAT
    put_eight(row, place.y, from_bf16(chunk.xy), from_bf16(chunk.zw));
#else
    memory[row + place.y] = chunk;
#endif
  }
}

// Neighbouring threads read neighbouring chunks of a bf16 matrix, and the same unit of neighbouring rows of a quantised
// one.

const int kWeightRowLoads = kTransposed ? kTileOutputs / 8 : kDepth / 8;
const int kChunkLoads = kTileOutputs * kDepth / 8 / kThreads;
const int kUnitLoads = kChunkLoads / 4;

Address weight_matrix;
uint weight_starts[kChunkLoads];
uvec4 loaded_chunks[kChunkLoads];
StripRow strip_rows[kUnitLoads];
Unit loaded_units[kUnitLoads];

/// The row of the slab, and the unit of that row.
ivec2 place_of_unit(int load) {
#ifdef INT8
  return place_of_load(load, kDepth / kUnitValues);
#else
  return place_of_load(load, kTileOutputs).yx;
#endif
}

void locate_weights(Address matrix) {
  weight_matrix = matrix;
  if (kKind != kBf16) {
    EACH(i, kUnitLoads) strip_rows[i] = strip_row(matrix, weight_row(place_of_unit(i).x), args.inputs);
    return;
  }
  EACH(i, kChunkLoads) {
    const ivec2 place = place_of_load(i, kWeightRowLoads);
    weight_starts[i] = kTransposed ? uint(place.x * args.outputs + weight_row(8 * place.y)) / 8
                                   : uint(weight_row(place.x)) * uint(args.inputs / 8) + uint(place.y);
  }
}

void load_weights(int k) {
  if (kKind != kBf16) {
    EACH(i, kUnitLoads) loaded_units[i] = load_unit(strip_rows[i], args.inputs, k + kUnitValues * place_of_unit(i).y);
    return;
  }
  const uint offset = kTransposed ? uint(k) * uint(args.outputs / 8) : uint(k) / 8;
  EACH(i, kChunkLoads) {
    loaded_chunks[i] = uvec4(0);
    if (kTransposed || k + 8 * place_of_load(i, kWeightRowLoads).y < end_input) {
      loaded_chunks[i] = ConstantChunks(weight_matrix).at[weight_starts[i] + offset];
    }
  }
}

void put_weights() {
  if (kKind != kBf16) {
    EACH(i, kUnitLoads) {
      put_unit(kWeightSlab + place_of_unit(i).x * kSlabStride, place_of_unit(i).y, loaded_units[i], strip_rows[i]);
    }
    return;
  }
#ifndef INT8
  EACH(i, kChunkLoads) {
    const ivec2 place = place_of_load(i, kWeightRowLoads);
    const int row = kWeightSlab + place.x * (kTransposed ? kTransposedStride : kSlabStride);
    put_eight(row, place.y, from_bf16(loaded_chunks[i].xy), from_bf16(loaded_chunks[i].zw));
  }
#endif
}
