#include "backend/cuda/launch/occupancy.h"

#include <cuda_occupancy.h>

#include <stdexcept>

#include "backend/cuda/launch/runtime.h"

namespace fresco::cuda {

int blocks_on_sm(const SmLimits& limits, const BlockResources& block) {
  cudaOccDeviceProp card;
  card.computeMajor = limits.capability / 10;
  card.computeMinor = limits.capability % 10;
  card.maxThreadsPerBlock = kMaxBlockThreads;
  card.maxThreadsPerMultiprocessor = limits.threads;
  card.regsPerBlock = kRegistersPerSm;
  card.regsPerMultiprocessor = kRegistersPerSm;
  card.warpSize = kWarpSize;
  card.sharedMemPerBlock = kStaticSharedBytes;
  card.sharedMemPerMultiprocessor = limits.shared_bytes;
  card.numSms = 1;
  card.sharedMemPerBlockOptin = limits.shared_bytes - kDriverSharedBytes;
  card.reservedSharedMemPerBlock = kDriverSharedBytes;

  cudaOccFuncAttributes kernel;
  kernel.maxThreadsPerBlock = block.threads;
  kernel.numRegs = block.registers;
  kernel.shmemLimitConfig = FUNC_SHMEM_LIMIT_OPTIN;
  kernel.maxDynamicSharedSizeBytes = block.shared_bytes;
  kernel.numBlockBarriers = block.barriers;

  const cudaOccDeviceState state;
  cudaOccResult result{};
  if (cudaOccMaxActiveBlocksPerMultiprocessor(&result, &card, &kernel, &state, block.threads, block.shared_bytes) !=
      CUDA_OCC_SUCCESS) {
    throw std::logic_error("the occupancy calculator refuses these limits");
  }
  return result.activeBlocksPerMultiprocessor;
}

int shared_bytes_as_on_sm86(const void* kernel, int threads, int wanted_bytes) {
  constexpr int kStepBytes = 1024;
  cudaFuncAttributes attributes{};
  check(cudaFuncGetAttributes(&attributes, kernel), "asking about a kernel");
  const int most_blocks =
      blocks_on_sm(kSm86, {threads, attributes.numRegs, static_cast<int>(attributes.sharedSizeBytes) + wanted_bytes});
  if (most_blocks == 0) throw std::logic_error("a kernel does not fit a GeForce card");
  for (int bytes = wanted_bytes;; bytes += kStepBytes) {
    int blocks = 0;
    check(cudaOccupancyMaxActiveBlocksPerMultiprocessor(&blocks, kernel, threads, bytes), "asking about a kernel");
    if (blocks <= most_blocks) return bytes;
  }
}

}  // namespace fresco::cuda
