#include "image/resize.h"

#include <algorithm>
#include <array>
#include <cmath>
#include <cstring>
#include <numeric>

namespace fresco {
namespace {

constexpr int kChannels = Picture::kChannels;

/// The weights that make one output pixel from the input pixels from `first` on.
struct Taps {
  int first;
  std::vector<float> weights;
};

double bicubic(double distance) {
  constexpr double kA = -0.5;
  const double x = std::abs(distance);
  if (x < 1) return ((kA + 2) * x - (kA + 3)) * x * x + 1;
  return x < 2 ? (((x - 5) * x + 8) * x - 4) * kA : 0;
}

std::vector<Taps> make_taps(int from, int to) {
  const double scale = static_cast<double>(from) / to;
  const double stretch = std::max(scale, 1.0);  // shrinking widens the filter, which is the antialiasing
  std::vector<Taps> all;
  for (int out = 0; out < to; ++out) {
    const double centre = (out + 0.5) * scale;
    Taps& taps = all.emplace_back(Taps{std::max(0, static_cast<int>(std::lround(centre - 2 * stretch)))});
    for (int in = taps.first; in < std::min<long>(from, std::lround(centre + 2 * stretch)); ++in) {
      taps.weights.push_back(static_cast<float>(bicubic((in + 0.5 - centre) / stretch)));
    }
    const float total = std::reduce(taps.weights.begin(), taps.weights.end());
    for (float& weight : taps.weights) weight /= total;
  }
  return all;
}

void round_to_bytes(const float* values, std::size_t count, std::uint8_t* out) {
  for (std::size_t i = 0; i < count; ++i) {
    out[i] = static_cast<std::uint8_t>(
        std::clamp(static_cast<int>(values[i] + 0.5F), 0, 255));  // NOLINT(*-roundings): vectorises
  }
}

/// Several rows go side by side, so that the sum for one output pixel is a few whole SIMD vectors.
Picture resize_across(const Picture& in, int width) {
  constexpr int kRows = 8;
  constexpr int kSlot = 4;  // a pixel's channels, and one that is ignored
  using Column = std::array<float, area(kRows, kSlot)>;
  const std::vector<Taps> all_taps = make_taps(in.size.width, width);
  Picture out = Picture::blank({width, in.size.height});
  std::vector<Column> columns(in.size.width);
  std::vector<float> row(area(in.size.width, kChannels) + 1);
  for (int top = 0; top < in.size.height; top += kRows) {
    const int rows = std::min(kRows, in.size.height - top);
    for (int y = 0; y < rows; ++y) {
      std::copy_n(in.row(top + y), row.size() - 1, row.begin());
      for (int x = 0; x < in.size.width; ++x)
        std::memcpy(&columns[x][area(y, kSlot)], &row[area(x, kChannels)], kSlot * sizeof(float));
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
      for (int y = 0; y < rows; ++y)
        std::memcpy(out.row(top + y) + area(x, kChannels), &bytes[area(y, kSlot)], kChannels);
    }
  }
  return out;
}

Picture resize_down(const Picture& in, int height) {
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

// The arithmetic is in transformers' order, as a last bit can decide a whole row of squares.
Size fit_to_budget(Size size, int budget, int unit) {
  const double factor =
      std::sqrt(static_cast<double>(area(budget * unit, unit)) / static_cast<double>(area(size.height, size.width)));
  const auto squares = [&](int side) { return static_cast<int>(factor * side / unit); };
  if (squares(size.height) == 0) return {unit * std::min(size.width / size.height, budget), unit};
  if (squares(size.width) == 0) return {unit, unit * std::min(size.height / size.width, budget)};
  return {unit * squares(size.width), unit * squares(size.height)};
}

Picture resize(const Picture& picture, Size size) {
  return resize_down(resize_across(picture, size.width), size.height);
}

}  // namespace fresco
