#pragma once

#include <string_view>

#include "base/memory_lease.h"
#include "image/picture.h"

namespace fresco {

inline constexpr std::size_t kMaxPixels = 180'000'000;
inline constexpr int kMaxSide = 65535;

/// Tells a file's format by its first bytes, as in "image/png". It is empty for a format that fresco does not read.
std::string_view media_type_of(std::string_view bytes);

/// Decodes a PNG, JPEG, WebP or GIF, and tells which it is by the content. It applies the EXIF orientation, composites
/// transparency over white, and takes only the first frame. It checks the size in the header before it allocates.
///
/// A bad file throws an `Error` that calls it `name`. `memory` is told of what decoding takes, before that is
/// allocated.
Picture decode_image(std::string_view bytes, std::string_view name, MemoryLease* memory = nullptr);

}  // namespace fresco
