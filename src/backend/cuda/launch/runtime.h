// Checked calls and owning handles for the CUDA runtime.
#pragma once

#include <cuda_runtime_api.h>

#include <memory>

#include "base/handle.h"

namespace fresco::cuda {

/// Unless `status` is success, throws an `Error` that says what was being done.
void check(cudaError_t status, const char* action);

using StreamHandle = Handle<cudaStream_t, cudaStreamDestroy>;
using EventHandle = Handle<cudaEvent_t, cudaEventDestroy>;
using GraphHandle = Handle<cudaGraph_t, cudaGraphDestroy>;
using ExecutableHandle = Handle<cudaGraphExec_t, cudaGraphExecDestroy>;
using DeviceMemory = Handle<void*, cudaFree>;
using HostMemory = std::shared_ptr<std::byte>;

StreamHandle make_stream();
EventHandle make_event();
DeviceMemory allocate_device(std::size_t bytes);
/// It is pinned if the system allows that, which WSL2 may not. Copies are slower otherwise, but work all the same.
HostMemory allocate_host(std::size_t bytes);

float milliseconds_between(const EventHandle& start, const EventHandle& end);

/// Lets a kernel have as much dynamic shared memory as the card offers. The limit belongs to the kernel and not to a
/// launch, so ranks that share a card would lower each other's if each asked only for what it needs.
void allow_all_shared_memory(const void* kernel, const char* name);

}  // namespace fresco::cuda
