#include "image/resize.h"

#include <algorithm>
#include <array>
#include <cmath>
#include <cstring>
#include <numeric>

namespace fresco {
namespace {

constexpr int kChannels = Picture::kChannels;
constexpr int kFullScale = 255;
/// The bicubic kernel is zero from this distance on.
constexpr double kSupport = 2;

/// The filter for one output pixel: the weights of the input pixels, starting at `first`.
struct Taps {
  int first;
  std::vector<float> weights;
};

/// Keys' cubic convolution kernel.
double bicubic(double distance) {
  constexpr double kA = -0.5;
  const double x = std::abs(distance);
  if (x < 1) return ((kA + 2) * x - (kA + 3)) * x * x + 1;
  return x < kSupport ? (((x - 5) * x + 8) * x - 4) * kA : 0;
}

std::vector<Taps> make_taps(int from, int to) {
  const double scale = static_cast<double>(from) / to;
  const double stretch = std::max(scale, 1.0);  // shrinking widens the filter, which is the antialiasing
  std::vector<Taps> all;
  for (int out = 0; out < to; ++out) {
    const double centre = (out + 0.5) * scale;
    const int first = std::max(0, static_cast<int>(std::lround(centre - kSupport * stretch)));
    const int end = std::min(from, static_cast<int>(std::lround(centre + kSupport * stretch)));
    Taps& taps = all.emplace_back(Taps{first});
    for (int in = first; in < end; ++in) {
      taps.weights.push_back(static_cast<float>(bicubic((in + 0.5 - centre) / stretch)));
    }
    const float total = std::reduce(taps.weights.begin(), taps.weights.end());
    for (float& weight : taps.weights) weight /= total;
  }
  return all;
}

void round_to_bytes(const float* values, std::size_t count, std::uint8_t* out) {
  for (std::size_t i = 0; i < count; ++i) {
    const int rounded = static_cast<int>(values[i] + 0.5F);  // NOLINT(*-roundings): unlike lround, this vectorises
    out[i] = static_cast<std::uint8_t>(std::clamp(rounded, 0, kFullScale));
  }
}

/// It interleaves several rows, so that the sums for one output column fill a few whole SIMD vectors.
Picture resize_horizontally(const Picture& in, int width) {
  constexpr int kRows = 8;
  constexpr int kSlot = 4;  // a pixel's three channels, and one float of padding
  using Column = std::array<float, area(kRows, kSlot)>;
  const std::vector<Taps> all_taps = make_taps(in.size.width, width);
  Picture out = Picture::blank({width, in.size.height});
  std::vector<Column> columns(in.size.width);
  std::vector<float> row(area(in.size.width, kChannels) + 1);  // the last pixel is copied with its padding too
  for (int top = 0; top < in.size.height; top += kRows) {
    const int rows = std::min(kRows, in.size.height - top);
    for (int y = 0; y < rows; ++y) {
      std::copy_n(in.row(top + y), row.size() - 1, row.begin());
      for (int x = 0; x < in.size.width; ++x) {
        std::memcpy(&columns[x][area(y, kSlot)], &row[area(x, kChannels)], kSlot * sizeof(float));
      }
    }
    for (int x = 0; x < width; ++x) {
      Column sums{};
      const Column* column = &columns[all_taps[x].first];
      for (const float weight : all_taps[x].weights) {
        for (std::size_t i = 0; i < sums.size(); ++i) sums[i] += weight * (*column)[i];
        ++column;
      }
      std::array<std::uint8_t, area(kRows, kSlot)> bytes{};
      round_to_bytes(sums.data(), sums.size(), bytes.data());
      for (int y = 0; y < rows; ++y) {
        std::memcpy(out.row(top + y) + area(x, kChannels), &bytes[area(y, kSlot)], kChannels);
      }
    }
  }
  return out;
}

Picture resize_vertically(const Picture& in, int height) {
  Picture out = Picture::blank({in.size.width, height});
  std::vector<float> sums(area(in.size.width, kChannels));
  int y = 0;
  for (const auto& [first, weights] : make_taps(in.size.height, height)) {
    std::ranges::fill(sums, 0);
    for (int tap = 0; tap < std::ssize(weights); ++tap) {
      const std::uint8_t* row = in.row(first + tap);
      const float weight = weights[tap];
      for (std::size_t i = 0; i < sums.size(); ++i) sums[i] += weight * static_cast<float>(row[i]);
    }
    round_to_bytes(sums.data(), sums.size(), out.row(y++));
  }
  return out;
}

}  // namespace

// The operations are in the same order as in transformers, because the last bit can decide a whole row of squares.
Size fit_to_budget(Size size, int budget, int unit) {
  const auto budget_pixels = static_cast<double>(area(budget * unit, unit));
  const auto pixels = static_cast<double>(area(size.height, size.width));
  const double factor = std::sqrt(budget_pixels / pixels);
  const auto squares = [&](int side) { return static_cast<int>(factor * side / unit); };
  // A very thin picture becomes a single row or column of squares.
  if (squares(size.height) == 0) return {unit * std::min(size.width / size.height, budget), unit};
  if (squares(size.width) == 0) return {unit, unit * std::min(size.height / size.width, budget)};
  return {unit * squares(size.width), unit * squares(size.height)};
}

Picture resize(const Picture& picture, Size size) {
  return resize_vertically(resize_horizontally(picture, size.width), size.height);
}

}  // namespace fresco
