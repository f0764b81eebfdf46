#include "backend/vulkan/device.h"

#include <algorithm>

#include "base/error.h"

namespace fresco::vulkan {
namespace {

/// MoltenVK offers only a subset of Vulkan, and is hidden from a program that does not ask for these two.
constexpr const char* kPortabilityEnumeration = vk::KHRPortabilityEnumerationExtensionName;
constexpr const char* kPortabilitySubset = "VK_KHR_portability_subset";

bool lists(const std::vector<vk::ExtensionProperties>& extensions, std::string_view name) {
  return std::ranges::any_of(extensions, [&](const auto& each) { return each.extensionName.data() == name; });
}

vk::raii::Context open_loader() {
  try {
    return {};
  } catch (const std::runtime_error&) {
    fail(ErrorKind::device, "Vulkan finds no device, as its loader is missing; install the system's Vulkan package");
  }
}

vk::raii::Instance make_instance(const vk::raii::Context& context) {
  const vk::ApplicationInfo application("fresco", 0, "fresco", 0, kApiVersion);
  vk::InstanceCreateInfo info({}, &application);
  if (lists(context.enumerateInstanceExtensionProperties(), kPortabilityEnumeration)) {
    info.setFlags(vk::InstanceCreateFlagBits::eEnumeratePortabilityKHR);
    info.setPEnabledExtensionNames(kPortabilityEnumeration);
  }
  return {context, info};
}

/// A queue that cannot draw does not hold up the desktop, so that kind is preferred.
std::uint32_t choose_queue_family(const vk::raii::PhysicalDevice& physical) {
  const std::vector families = physical.getQueueFamilyProperties();
  const auto merit = [](const vk::QueueFamilyProperties& family) {
    return std::tuple(static_cast<bool>(family.queueFlags & vk::QueueFlagBits::eCompute), family.timestampValidBits > 0,
                      !(family.queueFlags & vk::QueueFlagBits::eGraphics));
  };
  return std::ranges::max_element(families, {}, merit) - families.begin();
}

vk::raii::Device make_device(const vk::raii::PhysicalDevice& physical, const Gpu& gpu, std::uint32_t queue_family) {
  const bool has_matrices = gpu.matrices.has_value();
  std::vector<const char*> extensions;
  for (const char* name : {vk::EXTMemoryBudgetExtensionName, kPortabilitySubset}) {
    if (has_extension(physical, name)) extensions.push_back(name);
  }
  if (has_matrices) extensions.push_back(vk::KHRCooperativeMatrixExtensionName);

  const float priority = 1;
  const vk::DeviceQueueCreateInfo queue({}, queue_family, 1, &priority);
  vk::StructureChain chain{vk::DeviceCreateInfo({}, queue, {}, extensions),
                           vk::PhysicalDeviceFeatures2(vk::PhysicalDeviceFeatures().setShaderInt64(vk::True)),
                           vk::PhysicalDeviceVulkan12Features()
                               .setBufferDeviceAddress(vk::True)
                               .setScalarBlockLayout(vk::True)
                               .setShaderFloat16(has_matrices ? vk::True : vk::False)
                               .setVulkanMemoryModel(has_matrices ? vk::True : vk::False)
                               .setVulkanMemoryModelDeviceScope(has_matrices ? vk::True : vk::False),
                           vk::PhysicalDeviceVulkan13Features()
                               .setShaderIntegerDotProduct(gpu.has_integer_dot ? vk::True : vk::False)
                               .setSubgroupSizeControl(has_matrices ? vk::True : vk::False)
                               .setComputeFullSubgroups(has_matrices ? vk::True : vk::False),
                           vk::PhysicalDeviceCooperativeMatrixFeaturesKHR(vk::True)};
  if (!has_matrices) chain.unlink<vk::PhysicalDeviceCooperativeMatrixFeaturesKHR>();
  return {physical, chain.get<vk::DeviceCreateInfo>()};
}

}  // namespace

Instance::Instance() try
    : context_(open_loader()), instance_(make_instance(context_)), devices_(instance_.enumeratePhysicalDevices()) {
} catch (const vk::Error& error) {
  fail(ErrorKind::device, "Vulkan finds no device ({}); install the Vulkan driver for your GPU", error.what());
}

bool has_extension(const vk::raii::PhysicalDevice& device, std::string_view name) {
  return lists(device.enumerateDeviceExtensionProperties(), name);
}

Device::Device(int index, Gpu description)
    : gpu(std::move(description)),
      physical(instance.devices().at(index)),
      queue_family(choose_queue_family(physical)),
      handle(make_device(physical, gpu, queue_family)),
      queue(handle, queue_family, 0) {}

}  // namespace fresco::vulkan
