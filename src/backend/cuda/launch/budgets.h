// What the kernels with dynamic shared memory may take of an SM, and how many of their blocks must then fit one. They
// are sized for GeForce cards, which have the least. tests/backend/occupancy_test.cpp holds the compiled kernels to
// this.
#pragma once

#include "backend/cuda/launch/architecture.h"

namespace fresco::cuda {

struct Budget {
  int threads;
  int shared_bytes;
  int blocks;

  /// The most shared memory with which `blocks` blocks fit a GeForce SM.
  static constexpr Budget of(int threads, int blocks) {
    constexpr int kGranule = 128;
    return {threads, kGeForceSmSharedBytes / blocks / kGranule * kGranule - kDriverSharedBytes, blocks};
  }

  /// For one block that does the work of all.
  [[nodiscard]] constexpr Budget merged() const { return {blocks * threads, blocks * shared_bytes, 1}; }
};

inline constexpr Budget kGemmBudget = Budget::of(128, 3);
/// For the weights that the tensor cores read as they are, whose K tiles are twice as large, and for those that only an
/// A100 dequantises.
inline constexpr Budget kLargeTileGemmBudget = Budget::of(128, 2);
inline constexpr Budget kPlainGemmBudget = Budget::of(256, 1);
inline constexpr Budget kAttentionBudget = Budget::of(256, 1);
inline constexpr Budget kNormBudget = Budget::of(512, 1);  ///< For the widest rows.

}  // namespace fresco::cuda
