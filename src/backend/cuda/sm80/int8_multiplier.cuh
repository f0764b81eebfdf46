// Multiplies codes with group scales in int8 (see warp_sums.cuh). A GeForce card does that four times as fast as bf16.
//
// A code is signed, and is moved to the top of its byte. The scales are applied to each group's integer sum:
//
//   sum of (code * scale + offset) * x  =  scale * x_scale * (sum of code * x_int8) + offset * (sum of x)
//
// That takes at least four multiply-adds for each sum and K tile, but no conversion, because an integer sum starts from
// the bits of `kIntegerZero`. Those multiply-adds bound an H100, which is therefore faster in bf16.
#pragma once

#include "backend/cuda/sm80/warp_sums.cuh"

namespace fresco::cuda::sm80 {

/// `Groups` counts a row's quantisation groups in a K tile.
template <Format F, int Groups, bool HasOffsets>
class Int8Multiplier {
 public:
  static constexpr Budget kBudget = kGemmBudget;
  static constexpr int kTokenBytes = sizeof(Int8Tokens);  // This stride has no bank conflicts.
  static constexpr int kBits = kCodeBits<F>;
  /// The words that hold one row's group scales.
  static constexpr int kRowWords = HasOffsets ? Groups : Groups / 2;
  static constexpr int kWeightBytes = k_tile_code_bytes(kBits) + kBlockTileRows * kRowWords * sizeof(std::uint32_t);

  static __device__ int token_offset(int token, int chunk) { return token * kTokenBytes + chunk * kChunkBytes; }

  template <int Width>
  static __device__ void multiply(const Gemm& gemm, const std::byte* stage, int tokens, Sums& sums) {
    WarpTile weights[kTilesPerWarp];
#pragma unroll
    for (int i = 0; i < kTilesPerWarp; ++i)
      load_warp_tile(gemm.scaling, shared_address(stage + Width * kTokenBytes), own_warp_tile(i), weights[i]);
    const std::byte* own_codes = stage + token_offset(lane_index() % kMmaN, lane_index() / kMmaN);
    const Int8Tokens* own_tokens = reinterpret_cast<const Int8Tokens*>(stage) + lane_index() % kQuadLanes * 2;
#pragma unroll
    for (int first = 0; first < Width; first += kMmaN) {
      if (first + kMmaN == Width && tokens <= first) break;
      const Fragment b = ldmatrix(own_codes + first * kTokenBytes);
      const TokenPair pair(own_tokens + first, b);
#pragma unroll
      for (int i = 0; i < kTilesPerWarp; ++i) add_product(weights[i], b, pair, sums[i][first / kMmaN]);
    }
  }

 private:
  static constexpr int kZeroBits = std::bit_cast<int>(kIntegerZero);
  static constexpr std::uint32_t kEachByte = 0x01010101;

  /// A lane's part of a warp tile.
  struct WarpTile {
    Fragment codes[2];        ///< [group of the tokens]
    float scales[2][Groups];  ///< [half][group]
    float offsets[2][Groups];
  };

  /// What a lane needs of its two tokens in an N tile.
  struct TokenPair {
    float scales[2][2];                  ///< [token][group of the tokens]
    float sums[2][std::max(Groups, 2)];  ///< [token][group of the weights], as in `Int8Tokens`.

    __device__ TokenPair(const Int8Tokens* tokens, const Fragment& b) {
#pragma unroll
      for (int token = 0; token < 2; ++token) {
        const float4 numbers = load4(tokens[token].scales);
        scales[token][0] = numbers.x;
        scales[token][1] = numbers.y;
        sums[token][0] = numbers.z;
        sums[token][1] = numbers.w;
      }
      // The tokens have no sums for such small groups, so a row of ones makes them.
#pragma unroll
      for (int group = 0; group < Groups && Groups == 4 && HasOffsets; ++group) {
        const IntegerSums totals = mma_int8(kEachByte, kEachByte, b.registers[group], kZeroBits);
#pragma unroll
        for (int token = 0; token < 2; ++token)
          sums[token][group] = scaled(totals.values[token], scales[token][group / 2]);
      }
    }
  };

  static __device__ float scaled(int sum, float scale) {
    return fmaf(__int_as_float(sum), scale, -kIntegerZero * scale);
  }

  static __device__ void add_product(const WarpTile& tile, const Fragment& b, const TokenPair& tokens,
                                     Accumulator& sum) {
    constexpr int kParts = Groups == 4 ? 4 : 2;
    IntegerSums parts[kParts];
#pragma unroll
    for (int part = 0; part < kParts; ++part) {
      if constexpr (kParts == 2) {
        parts[part] = mma_int8(tile.codes[part], b.registers[2 * part], b.registers[2 * part + 1], kZeroBits);
      } else {
        const std::uint32_t* a = tile.codes[part / 2].registers + part % 2 * 2;
        parts[part] = mma_int8(a[0], a[1], b.registers[part], kZeroBits);
      }
    }
#pragma unroll
    for (int i = 0; i < 4; ++i) {
      const int half = i / 2;
      const float* scales = tokens.scales[i % 2];
#pragma unroll
      for (int group = 0; group < Groups; ++group) {
        float product = 0;
        if constexpr (Groups == 1) {
          const float first = fmaf(__int_as_float(parts[0].values[i]), scales[0], tokens.sums[i % 2][1]);
          product = fmaf(__int_as_float(parts[1].values[i]), scales[1], first);
        } else {
          product = scaled(parts[group].values[i], scales[group * 2 / Groups]);
        }
        sum.values[i] = fmaf(product, tile.scales[half][group], sum.values[i]);
        if (HasOffsets) sum.values[i] = fmaf(tokens.sums[i % 2][group], tile.offsets[half][group], sum.values[i]);
      }
    }
  }

  static __device__ void load_warp_tile(const Scaling& scaling, std::uint32_t k_tile, int warp_tile, WarpTile& tile) {
    constexpr int kLoadWords = std::min(2 * kRowWords, 4);
    std::uint32_t words[kBits];
    std::uint32_t groups[2][kRowWords];
    load_code_words(k_tile + own_codes_offset(kBits, warp_tile), words);
    const std::uint32_t own_groups = k_tile + k_tile_code_bytes(kBits) + own_scales_offset(kRowWords, warp_tile);
#pragma unroll
    for (int word = 0; word < 2 * kRowWords; word += kLoadWords)
      load_shared<kLoadWords>(own_groups + word * sizeof(std::uint32_t), &groups[0][0] + word);

#pragma unroll
    for (int index = 0; index < 8; ++index) {
      tile.codes[index / 4].registers[index % 4] =
          F == Format::table4 ? look_up(scaling.table, words[index / 2 % kBits], index % 2) : at_top(words, index);
    }
#pragma unroll
    for (int i = 0; i < 2 * Groups; ++i) {
      const int half = i / Groups;
      const int group = i % Groups;
      if constexpr (HasOffsets) {
        // A signed code is 128 less than the true one times the gain.
        constexpr float kGain = 1 << (kByteBits - kBits);
        tile.scales[half][group] = half_of(groups[half][group], 0);
        tile.offsets[half][group] = kGain * half_of(groups[half][group], 1) + 128 * tile.scales[half][group];
      } else {
        tile.scales[half][group] = half_of(groups[half][group / 2], group % 2);
      }
    }
  }

  /// One of the two bf16 in a word.
  static __device__ float half_of(std::uint32_t word, int half) {
    return __uint_as_float(half == 0 ? word << kHalfBits : word >> kHalfBits << kHalfBits);
  }

  /// The four codes of register `index`, each in the top bits of its byte.
  static __device__ std::uint32_t at_top(const std::uint32_t (&words)[kBits], int index) {
    const auto top_bits = [](int count) { return (0xFF00U >> count & 0xFFU) * kEachByte; };
    const int word = index * kBits / kByteBits;
    const int beyond = index * kBits % kByteBits + kBits - kByteBits;  // The bits that go on in the next word.
    if (beyond <= 0) return words[word] << -beyond & top_bits(kBits);
    const std::uint32_t high = words[word + 1] << (kByteBits - beyond) & top_bits(beyond);
    return high | (words[word] >> beyond & top_bits(kBits) & ~top_bits(beyond));
  }
};

}  // namespace fresco::cuda::sm80
