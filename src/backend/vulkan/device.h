#pragma once

#include <vulkan/vulkan_raii.hpp>

#include "backend/vulkan/gpu.h"

namespace fresco::vulkan {

inline constexpr std::uint32_t kApiVersion = vk::ApiVersion13;

/// Vulkan's loader is opened here, at run time, so that fresco starts without one.
class Instance {
 public:
  /// Throws an `Error` if there is no loader or no driver.
  Instance();

  [[nodiscard]] const vk::raii::Context& context() const { return context_; }
  [[nodiscard]] const vk::raii::Instance& handle() const { return instance_; }
  [[nodiscard]] const std::vector<vk::raii::PhysicalDevice>& devices() const { return devices_; }

 private:
  vk::raii::Context context_;
  vk::raii::Instance instance_;
  std::vector<vk::raii::PhysicalDevice> devices_;
};

bool has_extension(const vk::raii::PhysicalDevice& device, std::string_view name);

/// An open GPU, with one queue.
struct Device {
  /// The description's `matrices` and `has_integer_dot` say which features to enable.
  Device(int index, Gpu description);

  Gpu gpu;
  Instance instance;
  vk::raii::PhysicalDevice physical;
  std::uint32_t queue_family;
  vk::raii::Device handle;
  vk::raii::Queue queue;
};

}  // namespace fresco::vulkan
