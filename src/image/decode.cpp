#include "image/decode.h"

#include <algorithm>
#include <array>

#include "base/error.h"
#include "image/codecs.h"

namespace fresco {
namespace {

bool is_webp(std::string_view file) {
  constexpr std::size_t kRiffHeaderBytes = 8;  // "RIFF" and a length
  return file.starts_with("RIFF") && file.size() > kRiffHeaderBytes &&
         file.substr(kRiffHeaderBytes).starts_with("WEBP");
}

codecs::Decoded decode_by_content(std::string_view file, MemoryLease* memory) {
  const codecs::Bytes bytes(reinterpret_cast<const std::uint8_t*>(file.data()), file.size());
  const std::string_view type = media_type_of(file);
  if (type == "image/png") return codecs::decode_png(bytes, memory);
  if (type == "image/jpeg") return codecs::decode_jpeg(bytes, memory);
  if (type == "image/gif") return codecs::decode_gif(bytes, memory);
  if (type == "image/webp") return codecs::decode_webp(bytes, memory);
  if (file.empty()) throw codecs::BadImage("is empty; give a PNG, JPEG, WebP or GIF");
  throw codecs::BadImage("is in a format that fresco does not read; convert it to PNG, JPEG, WebP or GIF");
}

/// Where an upright picture's pixel is stored: the coordinates are swapped first, and then mirrored.
struct Transform {
  bool transposed = false;
  bool mirror_x = false;
  bool mirror_y = false;
};

/// For the EXIF orientations, in their order.
constexpr std::array<Transform, codecs::kOrientations> kTransforms{{
    {},
    {.mirror_x = true},
    {.mirror_x = true, .mirror_y = true},
    {.mirror_y = true},
    {.transposed = true},
    {.transposed = true, .mirror_y = true},
    {.transposed = true, .mirror_x = true, .mirror_y = true},
    {.transposed = true, .mirror_x = true},
}};

Picture upright(const Picture& stored, int orientation) {
  // The output is written in tiles of this many columns, so that a transposed read stays in cache.
  constexpr int kTileColumns = 64;
  const auto [transposed, mirror_x, mirror_y] = kTransforms.at(orientation - codecs::kUpright);
  const auto [width, height] = stored.size;
  Picture out = Picture::blank(transposed ? Size{height, width} : stored.size);
  for (int left = 0; left < out.size.width; left += kTileColumns) {
    const int right = std::min(left + kTileColumns, out.size.width);
    for (int y = 0; y < out.size.height; ++y) {
      for (int x = left; x < right; ++x) {
        int from_x = transposed ? y : x;
        int from_y = transposed ? x : y;
        if (mirror_x) from_x = width - 1 - from_x;
        if (mirror_y) from_y = height - 1 - from_y;
        const std::uint8_t* pixel = stored.row(from_y) + area(from_x, Picture::kChannels);
        std::copy_n(pixel, Picture::kChannels, out.row(y) + area(x, Picture::kChannels));
      }
    }
  }
  return out;
}

}  // namespace

std::string_view media_type_of(std::string_view bytes) {
  if (bytes.starts_with("\x89PNG")) return "image/png";
  if (bytes.starts_with("\xFF\xD8")) return "image/jpeg";
  if (bytes.starts_with("GIF8")) return "image/gif";
  return is_webp(bytes) ? "image/webp" : "";
}

Picture decode_image(std::string_view bytes, std::string_view name, MemoryLease* memory) {
  try {
    codecs::Decoded decoded = decode_by_content(bytes, memory);
    if (decoded.orientation == codecs::kUpright) return std::move(decoded.picture);
    return upright(decoded.picture, decoded.orientation);
  } catch (const codecs::BadImage& problem) {
    throw Error(ErrorKind::image, fmt::format("the image {} {}", name, problem.what()), std::string(name));
  }
}

}  // namespace fresco
