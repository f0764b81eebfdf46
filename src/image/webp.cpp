#include <webp/decode.h>
#include <webp/demux.h>

#include "base/handle.h"
#include "image/codecs.h"

namespace fresco::codecs {

// The animation decoder reads still pictures too, so it serves for both.
Decoded decode_webp(Bytes bytes, MemoryLease* memory) {
  int width = 0;
  int height = 0;
  if (WebPGetInfo(bytes.data(), bytes.size(), &width, &height) == 0) damaged("its header cannot be read");
  const Size size = check_size(width, height, memory);

  const WebPData file{bytes.data(), bytes.size()};
  const Handle<WebPAnimDecoder*, WebPAnimDecoderDelete> webp(WebPAnimDecoderNew(&file, nullptr));
  WebPAnimInfo canvas{};
  std::uint8_t* rgba = nullptr;
  int timestamp = 0;
  const bool has_canvas = webp && WebPAnimDecoderGetInfo(webp.get(), &canvas) != 0;
  const bool has_that_size = has_canvas && check_size(canvas.canvas_width, canvas.canvas_height, memory) == size;
  if (!has_that_size || WebPAnimDecoderGetNext(webp.get(), &rgba, &timestamp) == 0) {
    damaged("its first frame cannot be read");
  }
  Decoded decoded{Picture::blank(size)};
  flatten_on_white(rgba, area(height, width), decoded.picture.pixels.data());

  if (WebPChunkIterator exif; WebPDemuxGetChunk(WebPAnimDecoderGetDemuxer(webp.get()), "EXIF", 1, &exif) != 0) {
    decoded.orientation = exif_orientation({exif.chunk.bytes, exif.chunk.size});
    WebPDemuxReleaseChunkIterator(&exif);
  }
  return decoded;
}

}  // namespace fresco::codecs
