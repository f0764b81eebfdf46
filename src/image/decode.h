#pragma once

#include <string_view>

#include "base/memory_lease.h"
#include "image/picture.h"

namespace fresco {

inline constexpr std::size_t kMaxPixels = 180'000'000;
inline constexpr int kMaxSide = 65535;

/// Decodes a PNG, JPEG, WebP or GIF, told apart by content: upright, on white, and only the first frame. The size is
/// checked from the header. Throws an `Error` that calls the file `name`.
/// `memory` is told of what decoding takes, before that is allocated.
Picture decode_image(std::string_view bytes, std::string_view name, MemoryLease* memory = nullptr);

}  // namespace fresco
