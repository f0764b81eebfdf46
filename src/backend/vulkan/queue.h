#pragma once

#include <functional>

#include "backend/backend.h"
#include "backend/vulkan/recorder.h"

namespace fresco::vulkan {

/// A buffer in host RAM that shaders can reach too.
struct HostBuffer {
  Buffer<std::byte> address;
  std::byte* mapped = nullptr;
};

/// A GPU's memory and its one queue. All work takes effect in the order of the calls. Vulkan's errors leave as `Error`.
class Queue {
 public:
  /// The most that one call of `stage` takes.
  static constexpr std::size_t kStagingBytes = 32U << 20U;

  Queue(int index, const Gpu& gpu);
  ~Queue();

  [[nodiscard]] const Gpu& gpu() const;
  [[nodiscard]] MemoryUse memory() const;
  [[nodiscard]] bool lost() const;

  /// The contents are undefined. Freeing a buffer waits for all earlier work.
  Buffer<std::byte> allocate(std::size_t bytes);
  HostBuffer allocate_on_host(std::size_t bytes);

  /// `buffer` must be the start of one.
  void fill_with_zeros(void* buffer);
  void copy(void* to, const void* from, std::size_t bytes);
  /// Returns host memory that will be copied to `to`. It must be filled before the next call.
  std::span<std::byte> stage(void* to, std::size_t bytes);
  void write(void* to, std::span<const std::byte> from);
  void read(const void* from, std::span<std::byte> to);
  /// Waits for all earlier work.
  void finish();

  void reserve_scratch(std::size_t bytes);
  void run(const PassShape& shape, const Backend::Wiring& wiring);
  std::vector<KernelTime> profile(const Backend::Wiring& wiring);
  /// Only a wiring may call it, once at the start of each operation.
  Recorder& begin_operation();

 private:
  class State;
  std::unique_ptr<State> state_;
};

}  // namespace fresco::vulkan
