// For each file, one line: its width, height and pixels in hex, or why it is refused.
#include <fmt/ranges.h>

#include <fstream>
#include <span>
#include <sstream>

#include "fresco/error.h"
#include "image/decode.h"

int main(int argc, char** argv) try {
  for (const char* path : std::span(argv + 1, argv + argc)) {
    try {
      const auto picture = fresco::decode_image((std::ostringstream() << std::ifstream(path).rdbuf()).str(), path);
      fmt::println("{} {} {:02x}", picture.size.width, picture.size.height, fmt::join(picture.pixels, ""));
    } catch (const fresco::Error& error) {
      fmt::println("{}", error.what());
    }
  }
} catch (...) {
  return 1;
}
