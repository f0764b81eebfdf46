// multiply.glsl without cooperative matrices. A thread takes every `kDown`th row and every `kAcross`th output, so that
// neighbouring threads read other banks. With transposed weights, it takes every `kAcross`th run of four outputs.

const int kDown = kThreads / kAcross;
const int kThreadRows = kTileRows / kDown;
const int kThreadOutputs = kTileOutputs / kAcross;

float sums[kSumTiles * kThreadRows * kThreadOutputs];

int sum_index(int tile, int j, int i) { return (tile * kThreadRows + j) * kThreadOutputs + i; }
int column_of_thread() { return int(gl_LocalInvocationIndex % uint(kAcross)); }
int row_of_thread(int j) { return j * kDown + int(gl_LocalInvocationIndex / uint(kAcross)); }
bool skips(int j, int rows) { return kSkipsRows && j * kDown >= rows; }

void clear_sums(int tile) {
  EACH(j, kThreadRows) EACH(i, kThreadOutputs) sums[sum_index(tile, j, i)] = 0;
}

#ifdef FLOAT

void put_eight(int row, int index, vec4 low, vec4 high) {
  memory[row + 2 * index] = floatBitsToUint(low);
  memory[row + 2 * index + 1] = floatBitsToUint(high);
}

void multiply(int tile, int inputs, int weights, bool transposed, int rows) {
  for (int chunk = 0; chunk < kDepth / 4; ++chunk) {
    vec4 right[kThreadOutputs];  // [output][depth]
    if (transposed) {
      EACH(k, 4) EACH(run, kThreadOutputs / 4) {
        const int at = weights + (4 * chunk + k) * kTransposedStride + run * kAcross + column_of_thread();
        const vec4 four = uintBitsToFloat(memory[at]);
        EACH(i, 4) right[4 * run + i][k] = four[i];
      }
    } else {
      EACH(i, kThreadOutputs) {
        right[i] = uintBitsToFloat(memory[weights + (i * kAcross + column_of_thread()) * kSlabStride + chunk]);
      }
    }
    EACH(j, kThreadRows) {
      if (skips(j, rows)) continue;
      const vec4 left = uintBitsToFloat(memory[inputs + row_of_thread(j) * kSlabStride + chunk]);
      EACH(k, 4) EACH(i, kThreadOutputs) sums[sum_index(tile, j, i)] = fma(left[k], right[i][k], sums[sum_index(tile, j, i)]);
    }
  }
}

#else
#extension GL_EXT_integer_dot_product : require

/// A sum that starts from these bits is a float all along, and needs no conversion, which is slow.
const int kZeroBits = 0x4B400000;

/// A weight is `code * scale + offset`. So a group gives the dot product of the codes times both scales, plus the
/// weight's offset times the sum of the inputs.
void multiply(int tile, int inputs, int weights, bool transposed, int rows) {
  const int kScalesChunk = kSlabStride - 1;
  EACH(group, kDepth / kUnitValues) {
    ivec4 codes[2 * kThreadOutputs];
    vec2 scale_and_offset[kThreadOutputs];
    EACH(i, kThreadOutputs) {
      const int at = weights + (i * kAcross + column_of_thread()) * kSlabStride;
      EACH(part, 2) codes[2 * i + part] = ivec4(memory[at + 2 * group + part]);
      scale_and_offset[i] = uintBitsToFloat(uvec2(memory[at + kScalesChunk][2 * group], memory[at + kScalesChunk][2 * group + 1]));
    }
    EACH(j, kThreadRows) {
      if (skips(j, rows)) continue;
      const int at = inputs + row_of_thread(j) * kSlabStride;
      const ivec4 low = ivec4(memory[at + 2 * group]);
      const ivec4 high = ivec4(memory[at + 2 * group + 1]);
      const vec2 scale_and_sum = uintBitsToFloat(uvec2(memory[at + kScalesChunk][2 * group], memory[at + kScalesChunk][2 * group + 1]));
      EACH(i, kThreadOutputs) {
        int bits = kZeroBits;
        EACH(k, 4) bits += dotPacked4x8EXT(low[k], codes[2 * i][k]);
        EACH(k, 4) bits += dotPacked4x8EXT(high[k], codes[2 * i + 1][k]);
        precise float product = intBitsToFloat(bits) - intBitsToFloat(kZeroBits);
        const float with_offset = fma(scale_and_offset[i].y, scale_and_sum.y, sums[sum_index(tile, j, i)]);
        sums[sum_index(tile, j, i)] = fma(product, scale_and_offset[i].x * scale_and_sum.x, with_offset);
      }
    }
  }
}

#endif

void scale_rows(int first_tile, int factors) {
  EACH(j, kThreadRows) {
    const float factor = uintBitsToFloat(memory[factors + row_of_thread(j) * kFactorStride].x);
    EACH(tile, kSumTiles - first_tile) EACH(i, kThreadOutputs) sums[sum_index(first_tile + tile, j, i)] *= factor;
  }
}

/// Threads that store other components of one chunk would race, so a quad first trades four of its sums.
vec4 quad_transposed(vec4 own) {
  const bool odd = (gl_LocalInvocationIndex & 1u) != 0;
  const vec2 pair = subgroupQuadSwapHorizontal(odd ? own.xz : own.yw);
  own = odd ? vec4(pair.x, own.y, pair.y, own.w) : vec4(own.x, pair.x, own.z, pair.y);
  const bool upper = (gl_LocalInvocationIndex & 2u) != 0;
  const vec2 halves = subgroupQuadSwapVertical(upper ? own.xy : own.zw);
  return upper ? vec4(halves, own.zw) : vec4(own.xy, halves);
}

void stage_sums(int tile, int first_row, int rows, bool transposed) {
  EACH(j, kThreadRows) {
    const int row = row_of_thread(j) - first_row;
    if (row < 0 || row >= rows) continue;
    EACH(run, kThreadOutputs / 4) {
      vec4 four;
      EACH(i, 4) four[i] = sums[sum_index(tile, j, 4 * run + i)];
      const int column = column_of_thread();
      const int chunk = transposed ? run * kAcross + column : ((4 * run + column % 4) * kAcross + column) / 4;
      memory[row * kSumStride + chunk] = floatBitsToUint(transposed ? four : quad_transposed(four));
    }
  }
}
