#include "image/decode.h"

#include <algorithm>

#include "base/error.h"
#include "image/codecs.h"

namespace fresco {
namespace {

codecs::Decoded decode_by_content(std::string_view file, MemoryLease* memory) {
  const codecs::Bytes bytes(reinterpret_cast<const std::uint8_t*>(file.data()), file.size());
  if (file.starts_with("\x89PNG")) return codecs::decode_png(bytes, memory);
  if (file.starts_with("\xFF\xD8")) return codecs::decode_jpeg(bytes, memory);
  if (file.starts_with("GIF8")) return codecs::decode_gif(bytes, memory);
  if (file.starts_with("RIFF") && file.size() > 8 && file.substr(8).starts_with("WEBP"))
    return codecs::decode_webp(bytes, memory);
  throw codecs::BadImage(file.empty()
                             ? "is empty; give a PNG, JPEG, WebP or GIF"
                             : "is in a format that fresco does not read; convert it to PNG, JPEG, WebP or GIF");
}

Picture upright(const Picture& stored, int orientation) {
  const bool transposed = orientation >= 5;
  const bool mirror_x = orientation == 2 || orientation == 3 || orientation == 7 || orientation == 8;
  const bool mirror_y = orientation == 3 || orientation == 4 || orientation == 6 || orientation == 7;
  const auto [width, height] = stored.size;
  Picture out = Picture::blank(transposed ? Size{height, width} : stored.size);
  constexpr int kStrip = 64;  // columns at a time, so that a transposed read stays in cache
  for (int strip = 0; strip < out.size.width; strip += kStrip) {
    for (int y = 0; y < out.size.height; ++y) {
      for (int x = strip; x < std::min(strip + kStrip, out.size.width); ++x) {
        const auto [from_x, from_y] = transposed ? std::pair(y, x) : std::pair(x, y);
        const std::uint8_t* row = stored.row(mirror_y ? height - 1 - from_y : from_y);
        std::copy_n(row + area(mirror_x ? width - 1 - from_x : from_x, Picture::kChannels), Picture::kChannels,
                    out.row(y) + area(x, Picture::kChannels));
      }
    }
  }
  return out;
}

}  // namespace

Picture decode_image(std::string_view bytes, std::string_view name, MemoryLease* memory) {
  try {
    codecs::Decoded decoded = decode_by_content(bytes, memory);
    return decoded.orientation == 1 ? std::move(decoded.picture) : upright(decoded.picture, decoded.orientation);
  } catch (const codecs::BadImage& problem) {
    throw Error(ErrorKind::image, fmt::format("the image {} {}", name, problem.what()), std::string(name));
  }
}

}  // namespace fresco
