// One decoder for each image format. Each throws `BadImage`, and calls `check_size` before it allocates the pixels.
#pragma once

#include <span>
#include <stdexcept>
#include <string>

#include "base/memory_lease.h"
#include "image/picture.h"

namespace fresco::codecs {

using Bytes = std::span<const std::uint8_t>;

inline constexpr int kRgbaChannels = 4;
/// The largest value of an 8-bit channel.
inline constexpr int kFullScale = 255;

/// EXIF numbers the orientations from 1 to 8. The first needs no change.
inline constexpr int kUpright = 1;
inline constexpr int kOrientations = 8;

/// Brings a product of two channel values back to 8 bits, with rounding.
inline std::uint8_t rescaled(int product) { return static_cast<std::uint8_t>((product + kFullScale / 2) / kFullScale); }

/// The message is the rest of a sentence that starts "the image NAME".
class BadImage : public std::runtime_error {
 public:
  using std::runtime_error::runtime_error;
};

[[noreturn]] void damaged(std::string_view detail);

/// Refuses a size past the limits, and charges what decoding it takes to `memory`, if that is not null.
Size check_size(std::size_t width, std::size_t height, MemoryLease* memory);

/// Converts RGBA to RGB by compositing over white. `out` may be `rgba`.
void flatten_on_white(const std::uint8_t* rgba, std::size_t pixels, std::uint8_t* out);

/// The EXIF orientation, from 1 to 8, of a whole JPEG or of a bare EXIF block. It is `kUpright` if there is none.
int exif_orientation(Bytes bytes);

struct Decoded {
  Picture picture;
  int orientation = kUpright;
};

Decoded decode_png(Bytes bytes, MemoryLease* memory);
Decoded decode_jpeg(Bytes bytes, MemoryLease* memory);
Decoded decode_webp(Bytes bytes, MemoryLease* memory);
Decoded decode_gif(Bytes bytes, MemoryLease* memory);

}  // namespace fresco::codecs
