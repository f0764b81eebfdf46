#include "image/codecs.h"

#include <fmt/format.h>
#include <libexif/exif-data.h>

#include <algorithm>

#include "base/handle.h"
#include "image/decode.h"

namespace fresco::codecs {

void damaged(std::string_view detail) {
  throw BadImage(fmt::format("is cut or damaged ({}); save it again as PNG, JPEG, WebP or GIF", detail));
}

Size check_size(std::size_t width, std::size_t height, MemoryLease* memory) {
  if (width == 0 || height == 0) damaged("it has no pixels");
  if (width > kMaxSide || height > kMaxSide || width * height > kMaxPixels) {
    throw BadImage(fmt::format("has {} x {} pixels, and the limit is {} megapixels, or {} on a side; scale it down",
                               width, height, kMaxPixels / 1'000'000, kMaxSide));
  }
  // The pixels with their alpha, and a codec's own copy: a progressive JPEG's coefficients, or WebP's two canvases.
  constexpr std::size_t kWorkingBytesPerPixel = 12;
  if (memory != nullptr) memory->grow_to(width * height * kWorkingBytesPerPixel);
  return {static_cast<int>(width), static_cast<int>(height)};
}

void flatten_on_white(const std::uint8_t* rgba, std::size_t pixels, std::uint8_t* out) {
  for (std::size_t i = 0; i < pixels; ++i, rgba += kRgbaChannels) {
    const int alpha = rgba[kRgbaChannels - 1];
    const int background = kFullScale * (kFullScale - alpha);
    for (int channel = 0; channel < Picture::kChannels; ++channel) {
      *out++ = rescaled(rgba[channel] * alpha + background);
    }
  }
}

int exif_orientation(Bytes bytes) {
  // libexif needs the "Exif" header that JPEG has. In PNG and WebP, the block starts with its byte order, "II" or "MM".
  std::vector<std::uint8_t> block{'E', 'x', 'i', 'f', 0, 0};
  if (!bytes.empty() && (bytes[0] == 'I' || bytes[0] == 'M')) {
    std::ranges::copy(bytes, std::back_inserter(block));
    bytes = block;
  }
  const Handle<ExifData*, exif_data_unref> data(
      exif_data_new_from_data(bytes.data(), static_cast<unsigned>(bytes.size())));
  const ExifEntry* entry = data ? exif_content_get_entry(data->ifd[EXIF_IFD_0], EXIF_TAG_ORIENTATION) : nullptr;
  if (entry == nullptr || entry->format != EXIF_FORMAT_SHORT || entry->size < sizeof(ExifShort)) return kUpright;
  const int orientation = exif_get_short(entry->data, exif_data_get_byte_order(data.get()));
  return orientation >= kUpright && orientation <= kOrientations ? orientation : kUpright;
}

}  // namespace fresco::codecs
