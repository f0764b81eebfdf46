#include <png.h>

#include <algorithm>

#include "image/codecs.h"

namespace fresco::codecs {
namespace {

class PngReader {
 public:
  explicit PngReader(Bytes bytes)
      : rest_(bytes),
        png_(png_create_read_struct(
            PNG_LIBPNG_VER_STRING, nullptr, [](png_structp /*png*/, const char* message) { damaged(message); },
            [](png_structp /*png*/, const char* /*warning*/) {})),
        info_(png_create_info_struct(png_)) {}
  PngReader(const PngReader&) = delete;
  PngReader& operator=(const PngReader&) = delete;
  ~PngReader() { png_destroy_read_struct(&png_, &info_, nullptr); }

  Decoded read(MemoryLease* memory) {
    const Size size = read_header(memory);
    png_set_expand(png_);
    png_set_strip_16(png_);
    png_set_gray_to_rgb(png_);
    const int passes = png_set_interlace_handling(png_);
    png_read_update_info(png_, info_);

    const int channels = png_get_channels(png_, info_);
    const std::size_t pixels = area(size.height, size.width);
    Decoded decoded{{size, std::vector<std::uint8_t>(pixels * channels)}};
    std::vector<std::uint8_t>& data = decoded.picture.pixels;
    for (int pass = 0; pass < passes; ++pass) {
      for (int y = 0; y < size.height; ++y) png_read_row(png_, &data[area(y, size.width) * channels], nullptr);
    }
    png_read_end(png_, info_);
    if (channels > Picture::kChannels) flatten_on_white(data.data(), pixels, data.data());
    data.resize(pixels * Picture::kChannels);

    png_bytep exif = nullptr;
    png_uint_32 exif_bytes = 0;
    const bool has_exif = png_get_eXIf_1(png_, info_, &exif_bytes, &exif) != 0;
    if (has_exif) decoded.orientation = exif_orientation({exif, exif_bytes});
    return decoded;
  }

 private:
  Size read_header(MemoryLease* memory) {
    png_set_read_fn(png_, &rest_, [](png_structp png, png_bytep out, std::size_t count) {
      Bytes& rest = *static_cast<Bytes*>(png_get_io_ptr(png));
      if (count > rest.size()) damaged("it ends early");
      std::ranges::copy(rest.first(count), out);
      rest = rest.subspan(count);
    });
    png_set_user_limits(png_, PNG_UINT_31_MAX, PNG_UINT_31_MAX);  // `check_size` has the better message
    // Text chunks and colour profiles are never inflated, because a crafted one can fill any amount of memory.
    png_set_keep_unknown_chunks(png_, PNG_HANDLE_CHUNK_NEVER, nullptr, -1);
    png_set_keep_unknown_chunks(png_, PNG_HANDLE_CHUNK_AS_DEFAULT, reinterpret_cast<png_const_bytep>("eXIf"), 1);
    png_read_info(png_, info_);
    return check_size(png_get_image_width(png_, info_), png_get_image_height(png_, info_), memory);
  }

  Bytes rest_;
  png_structp png_;
  png_infop info_;
};

}  // namespace

Decoded decode_png(Bytes bytes, MemoryLease* memory) { return PngReader(bytes).read(memory); }

}  // namespace fresco::codecs
