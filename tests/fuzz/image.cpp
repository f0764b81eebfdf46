#include "fuzz.h"
#include "image/decode.h"

void fresco::fuzz::try_input(std::string_view input) {
  const Picture picture = decode_image(input, "input");
  require(!picture.pixels.empty() && picture.pixels.size() == area(picture.size.height, picture.size.width) * 3);
}
