#pragma once

#include <array>

#include "backend/cuda/launch/occupancy.h"
#include "backend/cuda/launch/queue.h"

namespace fresco::cuda {

struct LaunchConfig {
  dim3 blocks;
  int threads;
  int shared_bytes = 0;    ///< Of dynamic shared memory.
  int cluster_blocks = 1;  ///< Along x. Only Hopper's kernels use clusters.
  /// Whether the kernel may start before the previous one ends, on a card that can do so. That harms a grid of many
  /// small blocks, because they all crowd onto the few SMs that the previous kernel leaves free.
  bool starts_early = true;
};

/// Records a kernel in the queue's graph, as the row `name` of a profile. The kernel must call `await_inputs`.
template <class... Parameters, class... Arguments>
void launch(Queue& queue, const char* name, void (*kernel)(Parameters...), const LaunchConfig& wanted,
            const Arguments&... arguments) {
  const auto* function = reinterpret_cast<const void*>(kernel);
  const bool imitates_sm86 = queue.architecture() == Architecture::sm86;
  if (wanted.shared_bytes > 0 || imitates_sm86) allow_all_shared_memory(function, name);
  const int shared_bytes =
      imitates_sm86 ? shared_bytes_as_on_sm86(function, wanted.threads, wanted.shared_bytes) : wanted.shared_bytes;

  std::array<cudaLaunchAttribute, 2> attributes{};
  cudaLaunchConfig_t config{.gridDim = wanted.blocks,
                            .blockDim = dim3(wanted.threads),
                            .dynamicSmemBytes = static_cast<std::size_t>(shared_bytes),
                            .stream = queue.stream(),
                            .attrs = attributes.data()};
  if (queue.overlaps_launches() && wanted.starts_early) {
    cudaLaunchAttribute& attribute = attributes[config.numAttrs++];
    attribute.id = cudaLaunchAttributeProgrammaticStreamSerialization;
    attribute.val.programmaticStreamSerializationAllowed = 1;
  }
  if (wanted.cluster_blocks > 1) {
    cudaLaunchAttribute& attribute = attributes[config.numAttrs++];
    attribute.id = cudaLaunchAttributeClusterDimension;
    attribute.val.clusterDim = {static_cast<unsigned>(wanted.cluster_blocks), 1, 1};
  }
  check(cudaLaunchKernelEx(&config, kernel, arguments...), name);
  queue.launched(name);
}

}  // namespace fresco::cuda
