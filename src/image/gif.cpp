#include <gif_lib.h>

#include <algorithm>
#include <array>

#include "base/handle.h"
#include "image/codecs.h"

namespace fresco::codecs {
namespace {

void close_gif(GifFileType* gif) { DGifCloseFile(gif, nullptr); }

int read_bytes(GifFileType* gif, GifByteType* out, int wanted) {
  Bytes& rest = *static_cast<Bytes*>(gif->UserData);
  const std::size_t count = std::min<std::size_t>(wanted, rest.size());
  std::ranges::copy(rest.first(count), out);
  rest = rest.subspan(count);
  return static_cast<int>(count);
}

void check(int status) {
  if (status == GIF_ERROR) damaged("its first frame cannot be read");
}

/// Reads up to the first frame's pixels, and returns its transparent index, if it has one.
int find_first_frame(GifFileType* gif) {
  GraphicsControlBlock control{.TransparentColor = NO_TRANSPARENT_COLOR};
  while (true) {
    GifRecordType record{};
    check(DGifGetRecordType(gif, &record));
    if (record == IMAGE_DESC_RECORD_TYPE) break;
    if (record != EXTENSION_RECORD_TYPE) damaged("it has no frame");
    int code = 0;
    GifByteType* block = nullptr;
    check(DGifGetExtension(gif, &code, &block));
    if (code == GRAPHICS_EXT_FUNC_CODE && block != nullptr) DGifExtensionToGCB(block[0], block + 1, &control);
    while (block != nullptr) check(DGifGetExtensionNext(gif, &block));
  }
  check(DGifGetImageHeader(gif));
  return control.TransparentColor;
}

/// The frame's rows, in the order that they are stored.
std::vector<int> row_order(const GifImageDesc& frame) {
  using Passes = std::vector<std::pair<int, int>>;  // each has a first row and a step
  const Passes passes = frame.Interlace ? Passes{{0, 8}, {4, 8}, {2, 4}, {1, 2}} : Passes{{0, 1}};
  std::vector<int> rows;
  for (const auto& [first, step] : passes) {
    for (int y = first; y < frame.Height; y += step) rows.push_back(y);
  }
  return rows;
}

}  // namespace

Decoded decode_gif(Bytes bytes, MemoryLease* memory) {
  const Handle<GifFileType*, close_gif> gif(DGifOpen(&bytes, read_bytes, nullptr));
  if (!gif) damaged("its header cannot be read");
  const int transparent = find_first_frame(gif.get());
  const GifImageDesc& frame = gif->Image;
  const ColorMapObject* palette = frame.ColorMap != nullptr ? frame.ColorMap : gif->SColorMap;
  if (palette == nullptr) damaged("it has no palette");
  check_size(frame.Width, frame.Height, memory);

  // The picture grows to hold a frame that reaches past the logical screen.
  const int width = std::max(gif->SWidth, frame.Left + frame.Width);
  const int height = std::max(gif->SHeight, frame.Top + frame.Height);
  Picture picture = Picture::blank(check_size(width, height, memory));
  std::ranges::fill(picture.pixels, kFullScale);
  std::vector<GifPixelType> indices(frame.Width);
  for (const int y : row_order(frame)) {
    check(DGifGetLine(gif.get(), indices.data(), frame.Width));
    for (int x = 0; x < frame.Width; ++x) {
      const int index = indices[x];
      if (index == transparent || index >= palette->ColorCount) continue;
      const auto [red, green, blue] = palette->Colors[index];
      std::ranges::copy(std::array{red, green, blue},
                        picture.row(frame.Top + y) + area(frame.Left + x, Picture::kChannels));
    }
  }
  return {std::move(picture)};
}

}  // namespace fresco::codecs
