#include "backend/vulkan/memory.h"

#include <bit>

#include "backend/vulkan/vma.h"
#include "base/error.h"

namespace fresco::vulkan {
namespace {

/// Small buffers share blocks of this size. A larger block would leave more memory unused.
constexpr std::size_t kBlockBytes = 8U << 20U;
constexpr std::size_t kAlignment = 256;
/// lavapipe runs a loop once more with all threads masked, and does not mask a load that they share.
constexpr std::size_t kSoftwareMarginBytes = 256;

std::shared_ptr<VmaAllocator_T> make_allocator(const Device& device) {
  VmaVulkanFunctions functions{};
  functions.vkGetInstanceProcAddr = device.instance.handle().getDispatcher()->vkGetInstanceProcAddr;
  functions.vkGetDeviceProcAddr = device.handle.getDispatcher()->vkGetDeviceProcAddr;
  VmaAllocatorCreateInfo info{.flags = VMA_ALLOCATOR_CREATE_BUFFER_DEVICE_ADDRESS_BIT,
                              .physicalDevice = *device.physical,
                              .device = *device.handle,
                              .preferredLargeHeapBlockSize = kBlockBytes,
                              .pVulkanFunctions = &functions,
                              .instance = *device.instance.handle(),
                              .vulkanApiVersion = kApiVersion};
  if (has_extension(device.physical, vk::EXTMemoryBudgetExtensionName))
    info.flags |= VMA_ALLOCATOR_CREATE_EXT_MEMORY_BUDGET_BIT;
  VmaAllocator allocator = nullptr;
  if (vmaCreateAllocator(&info, &allocator) != VK_SUCCESS) {
    fail(ErrorKind::device, "the memory of the {} cannot be managed; install a newer driver", device.gpu.name);
  }
  return {allocator, vmaDestroyAllocator};
}

VmaAllocationCreateInfo request_for(Place place, const Gpu& gpu) {
  if (place == Place::host) {
    return {.flags = VMA_ALLOCATION_CREATE_HOST_ACCESS_RANDOM_BIT | VMA_ALLOCATION_CREATE_MAPPED_BIT,
            .usage = VMA_MEMORY_USAGE_AUTO_PREFER_HOST,
            .requiredFlags = VK_MEMORY_PROPERTY_HOST_COHERENT_BIT};
  }
  // When its own small heap is full, a GPU that shares the host's RAM goes on in the next. A card would then run many
  // times slower, and fails instead.
  if (gpu.kind == Gpu::Kind::integrated)
    return {.flags = VMA_ALLOCATION_CREATE_WITHIN_BUDGET_BIT, .usage = VMA_MEMORY_USAGE_AUTO_PREFER_DEVICE};
  return {.usage = VMA_MEMORY_USAGE_AUTO_PREFER_DEVICE, .requiredFlags = VK_MEMORY_PROPERTY_DEVICE_LOCAL_BIT};
}

}  // namespace

Memory::Memory(const Device& device) : device_(device), allocator_(make_allocator(device)) {}

Memory::Allocation Memory::allocate(std::size_t bytes, Place place) {
  const Gpu& gpu = device_.gpu;
  bytes = round_up<std::size_t>(std::max<std::size_t>(bytes, 1), 16);
  if (gpu.kind == Gpu::Kind::software) bytes += kSoftwareMarginBytes;
  if (bytes > gpu.largest_allocation) {
    fail(ErrorKind::device,
         "a buffer needs {:.1f} GB, and the {} allocates at most {:.1f} at once; lower `context_tokens` or `parallel`, "
         "or choose another device",
         gigabytes(bytes), gpu.name, gigabytes(gpu.largest_allocation));
  }
  using Usage = vk::BufferUsageFlagBits;
  const VkBufferCreateInfo info = vk::BufferCreateInfo(
      {}, bytes, Usage::eStorageBuffer | Usage::eShaderDeviceAddress | Usage::eTransferSrc | Usage::eTransferDst);
  const VmaAllocationCreateInfo request = request_for(place, gpu);
  VkBuffer buffer = nullptr;
  VmaAllocation allocation = nullptr;
  VmaAllocationInfo result{};
  const VkResult status =
      vmaCreateBufferWithAlignment(allocator_.get(), &info, &request, kAlignment, &buffer, &allocation, &result);
  if (status != VK_SUCCESS) {
    fail(ErrorKind::device,
         "the {} cannot allocate {:.2f} GB{} ({}); close other programs, or lower `gpu_memory_bytes`", gpu.name,
         gigabytes(bytes), place == Place::host ? " of host RAM" : "", vk::to_string(vk::Result{status}));
  }
  auto* address = std::bit_cast<std::byte*>(device_.handle.getBufferAddress(vk::BufferDeviceAddressInfo(buffer)));
  entries_[address] = {buffer, allocation, bytes};
  return {address, static_cast<std::byte*>(result.pMappedData)};
}

void Memory::free(const std::byte* address) {
  const Entry entry = entries_.extract(address).mapped();
  vmaDestroyBuffer(allocator_.get(), entry.buffer, entry.allocation);
}

Memory::Region Memory::region_at(const void* address) const {
  const auto* wanted = static_cast<const std::byte*>(address);
  if (const auto next = entries_.upper_bound(wanted); next != entries_.begin()) {
    const auto& [start, entry] = *std::prev(next);
    const auto offset = static_cast<std::size_t>(wanted - start);
    if (offset < entry.bytes) return {entry.buffer, offset, entry.bytes - offset};
  }
  throw std::logic_error("an address lies in no Vulkan buffer");
}

MemoryUse Memory::use() const {
  vmaSetCurrentFrameIndex(allocator_.get(), 0);  // makes it ask the driver again
  std::array<VmaBudget, VK_MAX_MEMORY_HEAPS> budgets{};
  vmaGetHeapBudgets(allocator_.get(), budgets.data());
  const vk::PhysicalDeviceMemoryProperties properties = device_.physical.getMemoryProperties();
  const bool shares = device_.gpu.shares_host_memory();
  MemoryUse use{};
  for (std::uint32_t index = 0; index < properties.memoryHeapCount; ++index) {
    const vk::MemoryHeap& heap = properties.memoryHeaps[index];
    const bool is_main = heap.size == device_.gpu.memory_bytes && (heap.flags & vk::MemoryHeapFlagBits::eDeviceLocal);
    if (!shares && !is_main) continue;
    const VmaBudget& budget = budgets[index];
    use.free_bytes += budget.budget - std::min(budget.budget, budget.usage);
    // For host RAM, some drivers report what the whole machine uses.
    use.peak_bytes += shares ? budget.statistics.blockBytes : budget.usage;
  }
  return use;
}

}  // namespace fresco::vulkan
