#pragma once

#include <map>

#include "backend/backend.h"
#include "backend/vulkan/device.h"

struct VmaAllocator_T;
struct VmaAllocation_T;

namespace fresco::vulkan {

enum class Place : std::uint8_t { device, host };

/// Allocates buffers, and finds the buffer that a device address lies in.
class Memory {
 public:
  struct Allocation {
    std::byte* address;  ///< What shaders and the rest of the backend call it.
    std::byte* mapped;   ///< Where the host sees a buffer in its own RAM.
  };

  /// The rest of a buffer, from some address on.
  struct Region {
    vk::Buffer buffer;
    std::size_t offset;
    std::size_t bytes;
  };

  explicit Memory(const Device& device);

  /// Its contents are undefined, and it may be a little larger.
  Allocation allocate(std::size_t bytes, Place place);
  /// No work that uses it may be pending.
  void free(const std::byte* address);

  [[nodiscard]] Region region_at(const void* address) const;
  [[nodiscard]] MemoryUse use() const;

 private:
  struct Entry {
    vk::Buffer buffer;
    VmaAllocation_T* allocation;
    std::size_t bytes;
  };

  const Device& device_;
  std::shared_ptr<VmaAllocator_T> allocator_;
  std::map<const std::byte*, Entry> entries_;
};

}  // namespace fresco::vulkan
