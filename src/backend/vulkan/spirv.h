#pragma once

#include <cstdint>
#include <span>
#include <string_view>

namespace fresco::vulkan {

/// The code of a shader, which the build compiles and embeds.
std::span<const std::uint32_t> spirv_of(std::string_view shader);

}  // namespace fresco::vulkan
