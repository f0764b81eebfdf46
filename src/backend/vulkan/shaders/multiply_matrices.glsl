// multiply.glsl with cooperative matrices. A subgroup takes neighbouring outputs, and every `kDown`th fragment of rows,
// so that the subgroups share the work of a tile that has few rows.
#extension GL_KHR_cooperative_matrix : require
#extension GL_KHR_memory_scope_semantics : require
#extension GL_EXT_shader_explicit_arithmetic_types_float16 : require

layout(constant_id = kDownId) const int kDown = 1;  // The workgroup has `kDown * kAcross` subgroups.
layout(constant_id = kMId) const int kM = 16;
layout(constant_id = kNId) const int kN = 16;
layout(constant_id = kKId) const int kK = 16;
const int kRowFragments = kTileRows / kM / kDown;
const int kOutputFragments = kTileOutputs / kN / kAcross;
/// Unrolling gains 7% on an H100. With small fragments it would double the time that a driver takes to compile.
const int kUnrolledDepth = kK < 16 ? kK : kDepth;

#define Inputs coopmat<float16_t, gl_ScopeSubgroup, kM, kK, gl_MatrixUseA>
#define Weights coopmat<float16_t, gl_ScopeSubgroup, kK, kN, gl_MatrixUseB>
#define Sums coopmat<float, gl_ScopeSubgroup, kM, kN, gl_MatrixUseAccumulator>
const int kRowMajor = gl_CooperativeMatrixLayoutRowMajor;
const int kColumnMajor = gl_CooperativeMatrixLayoutColumnMajor;

Sums sums[kSumTiles * kRowFragments * kOutputFragments];

int sum_index(int tile, int j, int i) { return (tile * kRowFragments + j) * kOutputFragments + i; }
int row_of_fragment(int j) { return (j * kDown + int(gl_SubgroupID / uint(kAcross))) * kM; }
int output_of_fragment(int i) { return (int(gl_SubgroupID % uint(kAcross)) * kOutputFragments + i) * kN; }

void put_eight(int row, int index, vec4 low, vec4 high) { memory[row + index] = uvec4(to_half(low), to_half(high)); }

void clear_sums(int tile) {
  EACH(j, kRowFragments) EACH(i, kOutputFragments) sums[sum_index(tile, j, i)] = Sums(0);
}

void multiply(int tile, int inputs, int weights, bool transposed, int rows) {
  if (kSkipsRows && row_of_fragment(0) >= rows) return;
  for (int start = 0; start < kDepth; start += kUnrolledDepth) EACH(step, kUnrolledDepth / kK) {
    const int k = start + step * kK;
    Weights right[kOutputFragments];
    EACH(i, kOutputFragments) {
      const int first = output_of_fragment(i);
      if (transposed) {
        coopMatLoad(right[i], memory, weights + k * kTransposedStride + first / kChunkValues, kTransposedStride, kRowMajor);
      } else {
        coopMatLoad(right[i], memory, weights + first * kSlabStride + k / kChunkValues, kSlabStride, kColumnMajor);
      }
    }
    EACH(j, kRowFragments) {
      if (kSkipsRows && j > 0 && row_of_fragment(j) >= rows) continue;
      Inputs left;
      coopMatLoad(left, memory, inputs + row_of_fragment(j) * kSlabStride + k / kChunkValues, kSlabStride, kRowMajor);
      EACH(i, kOutputFragments) sums[sum_index(tile, j, i)] = coopMatMulAdd(left, right[i], sums[sum_index(tile, j, i)]);
    }
  }
}

void scale_rows(int first_tile, int factors) {
  EACH(j, kRowFragments) {
    Sums factor;
    coopMatLoad(factor, memory, factors + row_of_fragment(j) * kFactorStride, kFactorStride, kRowMajor);
    EACH(tile, kSumTiles - first_tile) EACH(i, kOutputFragments) sums[sum_index(first_tile + tile, j, i)] *= factor;
  }
}

void stage_sums(int tile, int first_row, int rows, bool transposed) {
  EACH(j, kRowFragments) {
    const int row = row_of_fragment(j) - first_row;
    if (row < 0 || row >= rows) continue;
    EACH(i, kOutputFragments) {
      coopMatStore(sums[sum_index(tile, j, i)], memory, row * kSumStride + output_of_fragment(i) / 4, kSumStride, kRowMajor);
    }
  }
}
