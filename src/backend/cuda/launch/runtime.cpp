#include "backend/cuda/launch/runtime.h"

#include "base/error.h"
#include "base/numbers.h"

namespace fresco::cuda {

void check(cudaError_t status, const char* action) {
  if (status == cudaSuccess) return;
  cudaGetLastError();  // This clears it, or the next launch would report it again.
  fail(ErrorKind::device, "CUDA failed at {}: {}; check the card with nvidia-smi, or use the device cpu", action,
       cudaGetErrorString(status));
}

StreamHandle make_stream() {
  cudaStream_t stream = nullptr;
  check(cudaStreamCreateWithFlags(&stream, cudaStreamNonBlocking), "creating a stream");
  return StreamHandle(stream);
}

EventHandle make_event() {
  cudaEvent_t event = nullptr;
  check(cudaEventCreate(&event), "creating an event");
  return EventHandle(event);
}

DeviceMemory allocate_device(std::size_t bytes) {
  void* memory = nullptr;
  const cudaError_t status = cudaMalloc(&memory, bytes);
  if (status == cudaErrorMemoryAllocation) {
    cudaGetLastError();
    std::size_t free = 0;
    std::size_t total = 0;
    cudaMemGetInfo(&free, &total);
    fail(ErrorKind::device, "{:.2f} GB more are needed on the card, and {:.2f} are free; lower `context_tokens`",
         gigabytes(bytes), gigabytes(free));
  }
  check(status, "allocating memory");
  return DeviceMemory(memory);
}

HostMemory allocate_host(std::size_t bytes) {
  void* memory = nullptr;
  if (cudaMallocHost(&memory, bytes) == cudaSuccess) return {static_cast<std::byte*>(memory), cudaFreeHost};
  cudaGetLastError();
  memory = std::malloc(bytes);  // NOLINT(*-no-malloc): the pages are not touched
  if (memory == nullptr)
    fail(ErrorKind::device, "{:.2f} GB more of the host's RAM are needed; free some", gigabytes(bytes));
  return {static_cast<std::byte*>(memory), std::free};
}

float milliseconds_between(const EventHandle& start, const EventHandle& end) {
  float milliseconds = 0;
  check(cudaEventSynchronize(end.get()), "waiting for an event");
  check(cudaEventElapsedTime(&milliseconds, start.get(), end.get()), "reading a timer");
  return milliseconds;
}

void allow_all_shared_memory(const void* kernel, const char* name) {
  int card = 0;
  int card_bytes = 0;
  check(cudaGetDevice(&card), "asking for the card");
  check(cudaDeviceGetAttribute(&card_bytes, cudaDevAttrMaxSharedMemoryPerBlockOptin, card),
        "asking for its shared memory");
  cudaFuncAttributes attributes{};
  check(cudaFuncGetAttributes(&attributes, kernel), name);
  const int most = card_bytes - static_cast<int>(attributes.sharedSizeBytes);
  check(cudaFuncSetAttribute(kernel, cudaFuncAttributeMaxDynamicSharedMemorySize, most), name);
}

}  // namespace fresco::cuda
