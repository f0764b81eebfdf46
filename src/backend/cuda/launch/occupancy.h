// How many blocks of a kernel an SM holds, by NVIDIA's own calculator. That needs no card.
#pragma once

#include "backend/cuda/launch/architecture.h"

namespace fresco::cuda {

struct SmLimits {
  int capability;  ///< Such as 86.
  int threads;
  int shared_bytes;
};

inline constexpr SmLimits kSm80{80, 2048, 164 * 1024};
inline constexpr SmLimits kSm86{86, 1536, kGeForceSmSharedBytes};
inline constexpr SmLimits kSm89{89, 1536, kGeForceSmSharedBytes};
inline constexpr SmLimits kSm100{100, 2048, 228 * 1024};
inline constexpr SmLimits kSm120{120, 1536, kGeForceSmSharedBytes};

struct BlockResources {
  int threads = 0;
  int registers = 0;     ///< For each thread.
  int shared_bytes = 0;  ///< Static and dynamic, without the driver's.
  int barriers = 1;
};

int blocks_on_sm(const SmLimits& limits, const BlockResources& block);

/// The dynamic shared memory with which the current card holds no more blocks of a kernel than an sm_86 would. It is at
/// least `wanted_bytes`.
int shared_bytes_as_on_sm86(const void* kernel, int threads, int wanted_bytes);

}  // namespace fresco::cuda
