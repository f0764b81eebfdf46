#include <turbojpeg.h>

#include "base/handle.h"
#include "image/codecs.h"

namespace fresco::codecs {
namespace {

/// Each scan of a progressive file is a pass over the whole picture. Encoders write about ten.
constexpr int kMaxScans = 100;
constexpr int kCmykChannels = 4;

/// Converts in place. JPEG stores CMYK inverted, by Adobe's convention, so full scale means no ink.
void cmyk_to_rgb(std::vector<std::uint8_t>& data) {
  std::uint8_t* out = data.data();
  for (std::size_t i = 0; i < data.size(); i += kCmykChannels) {
    const int white = data[i + kCmykChannels - 1];
    for (int channel = 0; channel < Picture::kChannels; ++channel) {
      *out++ = rescaled(data[i + channel] * white);
    }
  }
  data.resize(out - data.data());
}

}  // namespace

Decoded decode_jpeg(Bytes bytes, MemoryLease* memory) {
  const Handle<tjhandle, tj3Destroy> jpeg(tj3Init(TJINIT_DECOMPRESS));
  // Cameras leave stray bytes that cause only a warning, and those files are accepted. Missing data causes only a
  // warning too, but would decode as grey. libjpeg calls that a "Premature end" or a "premature end".
  const auto check = [&](int status) {
    if (status == 0) return;
    const bool warning = tj3GetErrorCode(jpeg.get()) == TJERR_WARNING;
    const std::string_view message = tj3GetErrorStr(jpeg.get());
    if (!warning || message.find("remature end") != std::string_view::npos) damaged(message);
  };
  tj3Set(jpeg.get(), TJPARAM_SCANLIMIT, kMaxScans);
  check(tj3DecompressHeader(jpeg.get(), bytes.data(), bytes.size()));
  const int width = tj3Get(jpeg.get(), TJPARAM_JPEGWIDTH);
  if (width < 1) damaged("it has no frame");
  const Size size = check_size(width, tj3Get(jpeg.get(), TJPARAM_JPEGHEIGHT), memory);

  const int colours = tj3Get(jpeg.get(), TJPARAM_COLORSPACE);
  const bool is_cmyk = colours == TJCS_CMYK || colours == TJCS_YCCK;
  const int channels = is_cmyk ? kCmykChannels : Picture::kChannels;
  const int format = is_cmyk ? TJPF_CMYK : TJPF_RGB;
  Picture picture{size, std::vector<std::uint8_t>(area(size.height, size.width) * channels)};
  check(tj3Decompress8(jpeg.get(), bytes.data(), bytes.size(), picture.pixels.data(), 0, format));
  if (is_cmyk) cmyk_to_rgb(picture.pixels);
  return {std::move(picture), exif_orientation(bytes)};
}

}  // namespace fresco::codecs
