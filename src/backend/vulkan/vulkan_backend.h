#pragma once

#include <optional>
#include <string_view>

#include "backend/backend.h"

namespace fresco {

struct VulkanOptions {
  std::optional<int> index;    ///< Unset: the best device.
  std::optional<int> threads;  ///< That convert weights as they are uploaded.
  std::string_view kernels;    ///< As `EngineOptions::vulkan_kernels`.
};

/// Throws an `Error` if there is no such device, or if it cannot run the kernels.
std::unique_ptr<Backend> open_vulkan_backend(const VulkanOptions& options);

}  // namespace fresco
