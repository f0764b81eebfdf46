#pragma once

#include <cstdint>
#include <vector>

#include "base/numbers.h"

namespace fresco {

struct Size {
  int width = 0;
  int height = 0;

  bool operator==(const Size&) const = default;
};

/// An image as 8-bit RGB pixels, row by row.
struct Picture {
  static constexpr int kChannels = 3;

  Size size;
  std::vector<std::uint8_t> pixels;

  [[nodiscard]] std::uint8_t* row(int y) { return &pixels[area(y, size.width) * kChannels]; }
  [[nodiscard]] const std::uint8_t* row(int y) const { return &pixels[area(y, size.width) * kChannels]; }

  static Picture blank(Size size) {
    return {size, std::vector<std::uint8_t>(area(size.height, size.width) * kChannels)};
  }
};

}  // namespace fresco
