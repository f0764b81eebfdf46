#include "backend/vulkan/gpu.h"

#include <fmt/ranges.h>

#include <algorithm>

#include "backend/vulkan/device.h"
#include "backend/vulkan/shaders/arguments.h"
#include "base/error.h"

namespace fresco::vulkan {
namespace {

constexpr int kLeastSharedBytes = 32768;
/// Shaders count their offsets within a buffer in 32 bits.
constexpr std::size_t kMostBufferBytes = std::size_t{1} << 32U;

using Features = vk::StructureChain<vk::PhysicalDeviceFeatures2, vk::PhysicalDeviceVulkan12Features,
                                    vk::PhysicalDeviceVulkan13Features>;
using Properties = vk::StructureChain<vk::PhysicalDeviceProperties2, vk::PhysicalDeviceVulkan11Properties,
                                      vk::PhysicalDeviceVulkan12Properties, vk::PhysicalDeviceVulkan13Properties>;

Gpu::Kind kind_of(vk::PhysicalDeviceType type) {
  if (type == vk::PhysicalDeviceType::eDiscreteGpu) return Gpu::Kind::discrete;
  if (type == vk::PhysicalDeviceType::eIntegratedGpu) return Gpu::Kind::integrated;
  return type == vk::PhysicalDeviceType::eCpu ? Gpu::Kind::software : Gpu::Kind::other;
}

/// A GPU that shares the host's RAM reaches all heaps equally fast. Of another's, only its own memory counts.
std::size_t memory_of(const vk::raii::PhysicalDevice& device, bool shares_host_memory) {
  const vk::PhysicalDeviceMemoryProperties memory = device.getMemoryProperties();
  std::size_t bytes = 0;
  for (const vk::MemoryHeap& heap : std::span(memory.memoryHeaps.data(), memory.memoryHeapCount)) {
    if (shares_host_memory) {
      bytes += heap.size;
    } else if (heap.flags & vk::MemoryHeapFlagBits::eDeviceLocal) {
      bytes = std::max<std::size_t>(bytes, heap.size);
    }
  }
  return bytes;
}

/// What the plain shaders need and the device lacks.
std::vector<std::string_view> lacking_features(const Features& features, const Properties& properties) {
  const vk::PhysicalDeviceLimits& limits = properties.get().properties.limits;
  const auto& version_12 = features.get<vk::PhysicalDeviceVulkan12Features>();
  const auto operations = properties.get<vk::PhysicalDeviceVulkan11Properties>().subgroupSupportedOperations;
  constexpr auto kOperations = vk::SubgroupFeatureFlagBits::eArithmetic | vk::SubgroupFeatureFlagBits::eQuad;
  const auto needs = std::to_array<std::pair<bool, std::string_view>>({
      {version_12.bufferDeviceAddress, "buffer device addresses"},
      {version_12.scalarBlockLayout, "scalar block layout"},
      {features.get().features.shaderInt64, "64-bit integers"},
      {(operations & kOperations) == kOperations, "subgroup arithmetic"},
      {limits.maxComputeSharedMemorySize >= kLeastSharedBytes, "32 KiB of shared memory"},
      {limits.maxComputeWorkGroupSize[0] >= kUsualThreads, "workgroups of 256 threads"},
  });
  std::vector<std::string_view> lacking;
  for (const auto& [is_there, name] : needs) {
    if (!is_there) lacking.push_back(name);
  }
  return lacking;
}

/// The largest shape that the tiles divide into.
std::optional<MatrixShape> choose_matrices(const vk::raii::PhysicalDevice& device, const Features& features,
                                           const Properties& properties) {
  if (!has_extension(device, vk::KHRCooperativeMatrixExtensionName)) return {};
  const auto& version_12 = features.get<vk::PhysicalDeviceVulkan12Features>();
  const auto& version_13 = features.get<vk::PhysicalDeviceVulkan13Features>();
  const auto& sizes = properties.get<vk::PhysicalDeviceVulkan13Properties>();
  const bool can_fix_subgroups = version_13.subgroupSizeControl != 0 && version_13.computeFullSubgroups != 0 &&
                                 (sizes.requiredSubgroupSizeStages & vk::ShaderStageFlagBits::eCompute);
  const bool has_memory_model = version_12.vulkanMemoryModel != 0 && version_12.vulkanMemoryModelDeviceScope != 0;
  if (!can_fix_subgroups || !has_memory_model || version_12.shaderFloat16 == 0) return {};

  // The tiles were tuned for subgroups of 32, which AMD's and Intel's GPUs also offer.
  const auto subgroup_size = static_cast<int>(std::clamp(32U, sizes.minSubgroupSize, sizes.maxSubgroupSize));
  const auto fits = [](std::uint32_t size) { return size == 8 || size == 16; };
  std::optional<MatrixShape> best;
  for (const vk::CooperativeMatrixPropertiesKHR& each : device.getCooperativeMatrixPropertiesKHR()) {
    constexpr auto kHalf = vk::ComponentTypeKHR::eFloat16;
    constexpr auto kFloat = vk::ComponentTypeKHR::eFloat32;
    if (each.scope != vk::ScopeKHR::eSubgroup || each.saturatingAccumulation != 0) continue;
    if (each.AType != kHalf || each.BType != kHalf || each.CType != kFloat || each.ResultType != kFloat) continue;
    if (!fits(each.MSize) || !fits(each.NSize) || !fits(each.KSize)) continue;
    const MatrixShape shape{static_cast<int>(each.MSize), static_cast<int>(each.NSize), static_cast<int>(each.KSize),
                            subgroup_size};
    // The smallest tile has 8 sums for each thread, and every subgroup needs a whole fragment of them.
    if (shape.m * shape.n > 8 * subgroup_size) continue;
    if (!best || shape.m * shape.n * shape.k > best->m * best->n * best->k) best = shape;
  }
  return best;
}

Gpu examine(const vk::raii::PhysicalDevice& device) {
  const vk::PhysicalDeviceProperties basics = device.getProperties();
  Gpu gpu{.name = basics.deviceName, .kind = kind_of(basics.deviceType)};
  gpu.memory_bytes = memory_of(device, gpu.shares_host_memory());
  if (basics.apiVersion < kApiVersion) {
    gpu.problem = fmt::format("its driver has Vulkan {}.{}, and fresco needs 1.3; install a newer driver",
                              vk::apiVersionMajor(basics.apiVersion), vk::apiVersionMinor(basics.apiVersion));
    return gpu;
  }
  const Features features = device.getFeatures2<vk::PhysicalDeviceFeatures2, vk::PhysicalDeviceVulkan12Features,
                                                vk::PhysicalDeviceVulkan13Features>();
  const Properties properties =
      device.getProperties2<vk::PhysicalDeviceProperties2, vk::PhysicalDeviceVulkan11Properties,
                            vk::PhysicalDeviceVulkan12Properties, vk::PhysicalDeviceVulkan13Properties>();
  const auto& version_11 = properties.get<vk::PhysicalDeviceVulkan11Properties>();
  const auto& version_12 = properties.get<vk::PhysicalDeviceVulkan12Properties>();
  const auto& version_13 = properties.get<vk::PhysicalDeviceVulkan13Properties>();
  gpu.driver = fmt::format("{} {}", version_12.driverName.data(), version_12.driverInfo.data());
  if (const auto lacking = lacking_features(features, properties); !lacking.empty()) {
    gpu.problem = fmt::format("it lacks {}; a newer driver may help", fmt::join(lacking, " and "));
  }
  gpu.largest_allocation =
      std::min<std::size_t>({version_11.maxMemoryAllocationSize, version_13.maxBufferSize, kMostBufferBytes});
  gpu.shared_bytes = static_cast<int>(basics.limits.maxComputeSharedMemorySize);
  gpu.subgroup_size = static_cast<int>(version_11.subgroupSize);
  gpu.matrices = choose_matrices(device, features, properties);
  // A software device emulates everything, and is where these shaders are tested.
  const bool dots_pay =
      version_13.integerDotProduct4x8BitPackedSignedAccelerated != 0 || gpu.kind == Gpu::Kind::software;
  gpu.has_integer_dot = features.get<vk::PhysicalDeviceVulkan13Features>().shaderIntegerDotProduct != 0 && dots_pay;
  return gpu;
}

}  // namespace

std::optional<int> GpuList::best() const {
  const auto is_better = [](const Gpu& a, const Gpu& b) {
    return std::tuple(a.problem.has_value(), a.kind, b.memory_bytes) <
           std::tuple(b.problem.has_value(), b.kind, a.memory_bytes);
  };
  const auto found = std::ranges::min_element(gpus, is_better);
  if (found == gpus.end() || found->problem) return {};
  return static_cast<int>(found - gpus.begin());
}

GpuList list_gpus() {
  GpuList list;
  try {
    const Instance instance;
    for (const vk::raii::PhysicalDevice& device : instance.devices()) list.gpus.push_back(examine(device));
    if (list.gpus.empty()) list.problem = "Vulkan finds no device; install the Vulkan driver for your GPU";
  } catch (const Error& error) {
    list.problem = error.what();
  }
  return list;
}

}  // namespace fresco::vulkan
