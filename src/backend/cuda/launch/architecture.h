// The architectures that the kernels are written for, and the limits that their budgets are checked against.
#pragma once

#include <algorithm>
#include <cstdint>

namespace fresco::cuda {

/// The newest instruction set that kernels may use. Each architecture also runs the kernels of those before it.
enum class Architecture : std::uint8_t {
  sm80,  ///< The A100: mma.sync and cp.async.
  sm86,  ///< Other Ampere cards: multiplies in int8. A larger card then holds no more blocks on an SM than they do.
  sm89,  ///< Ada, and the cards after Hopper: adds mma.sync on FP8.
  sm90,  ///< Hopper: adds wgmma, TMA, clusters and programmatic dependent launch.
};

constexpr bool has_fp8_tensor_cores(Architecture architecture) { return architecture >= Architecture::sm89; }
/// GeForce cards multiply bf16 at a quarter of their rate for int8.
constexpr bool prefers_int8(Architecture architecture) {
  return architecture == Architecture::sm86 || architecture == Architecture::sm89;
}
constexpr bool has_dependent_launch(Architecture architecture) { return architecture == Architecture::sm90; }

inline constexpr int kWarpSize = 32;
/// A quad is four neighbouring lanes. In a tensor core's fragments, a quad shares a row, so
/// `lane / kQuadLanes` gives a lane's row, and `lane % kQuadLanes` its place within that row.
inline constexpr int kQuadLanes = 4;
/// A chunk is 16 bytes, which is what one cp.async moves and what one lane of an ldmatrix points at.
inline constexpr int kChunkBytes = 16;
inline constexpr int kMaxBlockThreads = 1024;
inline constexpr int kRegistersPerSm = 64 * 1024;

inline constexpr int kGeForceSmSharedBytes = 100 * 1024;
inline constexpr int kDriverSharedBytes = 1024;  ///< For each block.
/// The shared memory that one block can have on every card.
inline constexpr int kPortableSharedBytes = kGeForceSmSharedBytes - kDriverSharedBytes;
inline constexpr int kHopperSharedBytes = 227 * 1024;
/// The most that a kernel can declare as `__shared__` arrays, on any card.
inline constexpr int kStaticSharedBytes = 48 * 1024;

/// The registers that each thread can have if `blocks` blocks of `threads` threads share an SM.
constexpr int register_budget(int threads, int blocks = 1) {
  constexpr int kGranule = 8;
  constexpr int kMaxPerThread = 255;
  return std::min(kRegistersPerSm / (threads * blocks) / kGranule * kGranule, int{kMaxPerThread});
}

/// The hidden size of the released model. Kernels take any up to `kMaxHidden`, but are tuned for this one.
inline constexpr int kTunedHidden = 2816;

/// The registers that a value takes.
template <class T>
// NOLINTNEXTLINE(bugprone-sizeof-expression): it counts registers, whatever the type is
inline constexpr int kRegistersOf = sizeof(T) / sizeof(std::uint32_t);

}  // namespace fresco::cuda
