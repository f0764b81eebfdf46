// The epilogue of every GEMM with tiled weights. It scales a warp tile's accumulators, applies GeGLU if that is asked
// for, and stores them straight from registers.
//
// A lane holds two rows, and two neighbouring tokens of each N tile. The weights' rows were reordered so that those two
// rows are neighbouring outputs, or the gate and the up projection of one output.
#pragma once

#include "backend/cuda/device/pack_tokens.cuh"

namespace fresco::cuda {

/// The epilogue scales and output indices of one block tile and one token tile. Each is null if the GEMM has none.
struct EpilogueInputs {
  const float* row_scales;
  const float* token_scales;
  const int* out_indices;  ///< Only `Epilogue::bf16` uses them.
};

/// `block_tile` counts within the expert.
template <Epilogue E, int NTiles>
__device__ void store_warp_tile_as(const Gemm& gemm, const TokenTile& tile, int block_tile, int warp_tile,
                                   const EpilogueInputs& inputs, const Accumulator (&sums)[NTiles]) {
  constexpr int kRowsPerOutput = rows_per_output(E);
  const int lane = prevent_hoisting(thread_index()) % kWarpSize;
  const int row = warp_tile * kWarpTileRows + lane / kQuadLanes;
  const auto scale_of_row = [&](int index) {
    return epilogue_factor(gemm.format) * (inputs.row_scales != nullptr ? inputs.row_scales[index] : 1);
  };
  const float upper_scale = scale_of_row(row);
  const float lower_scale = scale_of_row(row + kMmaHalfM);
  const int output_in_tile = (warp_tile * kWarpTileRows + lane / kQuadLanes * 2) / kRowsPerOutput;
  const int outputs = gemm.outputs();

  // These are for the lane's first token, which lies in N tile 0.
  const int token_in_tile = lane % kQuadLanes * 2;
  const int token = tile.first_token + token_in_tile;
  const int remaining_tokens = tile.tokens - token_in_tile;
#pragma unroll
  for (int n = 0; n < NTiles; ++n) {
    if (kMmaN * n >= tile.tokens) break;
    float2 token_scales{1, 1};
    int2 out_indices{token + kMmaN * n, token + kMmaN * n + 1};
    if (inputs.token_scales != nullptr) {
      token_scales = reinterpret_cast<const float2*>(inputs.token_scales + token_in_tile)[kMmaN / 2 * n];
    }
    if (E == Epilogue::bf16 && inputs.out_indices != nullptr) {
      out_indices = reinterpret_cast<const int2*>(inputs.out_indices + token_in_tile)[kMmaN / 2 * n];
    }
#pragma unroll
    for (int i = 0; i < 2; ++i) {
      const float token_scale = i == 0 ? token_scales.x : token_scales.y;
      const float2 pair{sums[n].values[i] * upper_scale * token_scale,
                        sums[n].values[2 + i] * lower_scale * token_scale};
      const auto store = [&]<class T>(T value, void* place) {
        if (kMmaN * n + i < remaining_tokens) *static_cast<T*>(place) = value;
      };
      const int out_index = i == 0 ? out_indices.x : out_indices.y;
      const std::size_t at = area(out_index, outputs) + block_tile * kBlockTileRows / kRowsPerOutput + output_in_tile;
      if constexpr (E == Epilogue::f32) {
        store(pair, static_cast<float*>(gemm.out) + at);
      } else if constexpr (E == Epilogue::bf16) {
        store(to_bf16x2(pair.x, pair.y), static_cast<Bf16*>(gemm.out) + at);
      } else if constexpr (E == Epilogue::geglu) {
        store(__float2bfloat16(geglu(pair.x, pair.y)), static_cast<Bf16*>(gemm.out) + at);
      } else {
        static_assert(E == Epilogue::geglu_packed);
        static_assert(kBlockTileRows == 2 * kKTileColumns, "A block tile's outputs are one K tile of the next GEMM.");
        const PackedTokens next{.data = static_cast<std::byte*>(gemm.out), .capacity = gemm.in.capacity};
        const __nv_bfloat16 value = __float2bfloat16(geglu(pair.x, pair.y));
        // The swizzle repeats with each N tile, so the place in N tile 0 serves them all.
        std::byte* place = next.at(block_tile, token + i) + packed_column_offset(output_in_tile, token_in_tile + i);
        store(value, place + kMmaN * n * next.token_bytes());
      }
    }
  }
}

template <int NTiles>
__device__ void store_warp_tile(const Gemm& gemm, const TokenTile& tile, int block_tile, int warp_tile,
                                const EpilogueInputs& inputs, const Accumulator (&sums)[NTiles]) {
  if (gemm.epilogue == Epilogue::f32) {
    store_warp_tile_as<Epilogue::f32>(gemm, tile, block_tile, warp_tile, inputs, sums);
  }
  if (gemm.epilogue == Epilogue::bf16) {
    store_warp_tile_as<Epilogue::bf16>(gemm, tile, block_tile, warp_tile, inputs, sums);
  }
  if (gemm.epilogue == Epilogue::geglu) {
    store_warp_tile_as<Epilogue::geglu>(gemm, tile, block_tile, warp_tile, inputs, sums);
  }
  if (gemm.epilogue == Epilogue::geglu_packed) {
    store_warp_tile_as<Epilogue::geglu_packed>(gemm, tile, block_tile, warp_tile, inputs, sums);
  }
}

}  // namespace fresco::cuda
