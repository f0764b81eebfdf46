// One decoder for each format. They throw `BadImage`, and call `check_size` before they take memory.
#pragma once

#include <span>
#include <stdexcept>
#include <string>

#include "base/memory_lease.h"
#include "image/picture.h"

namespace fresco::codecs {

using Bytes = std::span<const std::uint8_t>;

/// Its message continues "the image NAME ...".
class BadImage : public std::runtime_error {
 public:
  using std::runtime_error::runtime_error;
};

[[noreturn]] void damaged(std::string_view detail);

/// Refuses a size past the limits, and charges what decoding it takes to `memory`, if that is not null.
Size check_size(std::size_t width, std::size_t height, MemoryLease* memory);

/// From RGBA. `out` may be `rgba`.
void flatten_on_white(const std::uint8_t* rgba, std::size_t pixels, std::uint8_t* out);

/// The orientation tag, from 1 to 8, of a whole JPEG or of a bare EXIF block.
int exif_orientation(Bytes bytes);

struct Decoded {
  Picture picture;
  int orientation = 1;
};

Decoded decode_png(Bytes bytes, MemoryLease* memory);
Decoded decode_jpeg(Bytes bytes, MemoryLease* memory);
Decoded decode_webp(Bytes bytes, MemoryLease* memory);
Decoded decode_gif(Bytes bytes, MemoryLease* memory);

}  // namespace fresco::codecs
