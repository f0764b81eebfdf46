#pragma once

#include <string_view>

#include "image/picture.h"

namespace fresco {

inline constexpr std::size_t kMaxPixels = 180'000'000;
inline constexpr int kMaxSide = 65535;

/// Decodes a PNG, JPEG, WebP or GIF, told apart by content: upright, on white, and only the first frame. The size is
/// checked from the header. Throws an `Error` that calls the file `name`.
Picture decode_image(std::string_view bytes, std::string_view name);

}  // namespace fresco
