#version 460
// One of the two products of a `Lora`. The first shrinks a GEMM's input to [row][part][max_rank] in bf16. The second
// expands that to [row][output] in float32, which the GEMM adds to its results.
//
// A workgroup takes a few rows, once for each run of equal deltas among them, and a quad takes one output.
#include "common.glsl"
#include "batch.glsl"

ARGUMENTS(LoraArguments);
layout(constant_id = kExpandsId) const bool kExpands = false;

struct LoraFactors {
  Address a;
  Address b;
  int rank;
  int padding;
};
CONSTANT_ARRAY(FactorTable, LoraFactors, 8);

shared float results[kLoraRows][kLoraOutputs];

int delta_of(int row) { return Rows(args.rows).at[row].delta; }

/// Computes this quad's output for `rows` rows that share their factors.
void multiply(LoraFactors factors, int first_row, int rows, int output_index) {
  const int shrunk_width = args.parts * args.max_rank;
  Address weights;
  Address source;
  int depth;
  if (kExpands) {
    const int part = int(output_index >= args.first_part_end) + int(output_index >= args.second_part_end);
    weights = row_at(factors.b, output_index, 2 * factors.rank);
    source = row_at(args.source, part, 2 * args.max_rank);
    depth = factors.rank;
  } else {
    const int within_part = output_index % args.max_rank;
    weights = row_at(factors.a, output_index / args.max_rank * factors.rank + within_part, 2 * args.inputs);
    source = args.source;
    depth = within_part < factors.rank && output_index < shrunk_width ? args.inputs : 0;
  }

  float sums[kLoraRows];
  EACH(i, kLoraRows) sums[i] = 0;
  for (int chunk = thread_index() % kQuadLanes; chunk < depth / 8; chunk += kQuadLanes) {
    const uvec4 right = ConstantChunks(weights).at[chunk];
    EACH(i, kLoraRows) {
      const Address row = row_at(source, first_row + min(i, rows - 1), 2 * (kExpands ? shrunk_width : args.inputs));
      const uvec4 left = ConstantChunks(row).at[chunk];
      precise vec4 products = from_bf16(left.xy) * from_bf16(right.xy) + from_bf16(left.zw) * from_bf16(right.zw);
      precise float sum = sums[i] + ((products.x + products.y) + (products.z + products.w));
      sums[i] = sum;
    }
  }
  EACH(i, kLoraRows) {
    const float sum = quad_sum(sums[i]);
    if (i < rows && thread_index() % kQuadLanes == 0) results[(first_row + i) % kLoraRows][thread_index() / kQuadLanes] = sum;
  }
}

void main() {
  const int first_row = int(gl_WorkGroupID.x) * kLoraRows;
  const int end_row = min(first_row + kLoraRows, args.row_count);
  const int first_output = int(gl_WorkGroupID.y) * kLoraOutputs;
  int row = first_row;
  while (row < end_row) {
    const int delta = delta_of(row);
    int rows = 1;
    while (row + rows < end_row && delta_of(row + rows) == delta) ++rows;
    const LoraFactors factors = delta == kNoDelta ? LoraFactors(0ul, 0ul, 0, 0) : FactorTable(args.factors).at[delta];
    multiply(factors, row, rows, first_output + thread_index() / kQuadLanes);
    row += rows;
  }
  barrier();

  // A thread stores two results.
  row = first_row + thread_index() / (kLoraOutputs / 2);
  const int column = thread_index() % (kLoraOutputs / 2) * 2;
  const int width = kExpands ? args.outputs : args.parts * args.max_rank;
  if (row >= end_row || first_output + column >= width) return;
  const vec2 pair = vec2(results[row - first_row][column], results[row - first_row][column + 1]);
  if (kExpands) {
    Vec2s(row_at(args.target, row, 4 * width)).at[(first_output + column) / 2] = pair;
  } else {
    Words(row_at(args.target, row, 2 * width)).at[(first_output + column) / 2] = to_bf16(pair);
  }
}
