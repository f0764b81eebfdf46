#include <turbojpeg.h>

#include "base/handle.h"
#include "image/codecs.h"

namespace fresco::codecs {
namespace {

/// Each scan of a progressive file is a pass over the whole picture. Encoders write about ten.
constexpr int kMaxScans = 100;

/// Inks are stored inverted, as Adobe's programs began.
void inks_to_rgb(std::vector<std::uint8_t>& data) {
  std::uint8_t* out = data.data();
  for (std::size_t i = 0; i < data.size(); i += 4) {
    const int white = data[i + 3];
    for (int channel = 0; channel < Picture::kChannels; ++channel) {
      *out++ = static_cast<std::uint8_t>((data[i + channel] * white + 127) / 255);
    }
  }
  data.resize(out - data.data());
}

}  // namespace

Decoded decode_jpeg(Bytes bytes, MemoryLease* memory) {
  const Handle<tjhandle, tj3Destroy> jpeg(tj3Init(TJINIT_DECOMPRESS));
  // Cameras leave stray bytes that only earn a warning. Missing data earns one too, and would become grey.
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
  const bool inks = colours == TJCS_CMYK || colours == TJCS_YCCK;
  Picture picture{size, std::vector<std::uint8_t>(area(size.height, size.width) * (inks ? 4 : Picture::kChannels))};
  check(tj3Decompress8(jpeg.get(), bytes.data(), bytes.size(), picture.pixels.data(), 0, inks ? TJPF_CMYK : TJPF_RGB));
  if (inks) inks_to_rgb(picture.pixels);
  return {std::move(picture), exif_orientation(bytes)};
}

}  // namespace fresco::codecs
