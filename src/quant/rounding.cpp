// Chooses the scales of a row, and rounds its values to codes. There is no calibration data, so each encoder tries a
// few scales and keeps those with the least squared error. It rounds a scale to the precision in which files and
// backends hold it, and only then finds the codes.
//
// Quantising at load spends its time here. So the encoders fit eight groups at once, one in each lane of a vector.
#include "quant/rounding.h"

#include <algorithm>
#include <array>
#include <stdexcept>

#include "quant/small_floats.h"

namespace fresco {
namespace {

using Kind = Encoding::Kind;

constexpr int kLanes = 8;
using Lanes [[gnu::vector_size(kLanes * sizeof(float))]] = float;
using IntLanes [[gnu::vector_size(sizeof(Lanes))]] = std::int32_t;

Lanes all(float value) { return Lanes{} + value; }
Lanes lesser(Lanes a, Lanes b) { return a < b ? a : b; }
Lanes greater(Lanes a, Lanes b) { return a > b ? a : b; }
Lanes magnitude(Lanes values) { return greater(values, -values); }
Lanes reciprocal(Lanes scales) { return scales > 0 ? 1 / scales : 0; }
float reciprocal(float scale) { return scale > 0 ? 1 / scale : 0; }

template <class Function>
Lanes in_each_lane(Lanes values, Function function) {
  auto each = std::bit_cast<std::array<float, kLanes>>(values);
#pragma GCC unroll 1
  for (float& value : each) value = function(value);
  return std::bit_cast<Lanes>(each);
}

Lanes nearest_bf16(Lanes values) {
  return in_each_lane(values, [](float value) { return to_float(to_bf16(value)); });
}

Lanes nearest_e4m3(Lanes values) {
  return in_each_lane(values, [](float value) { return from_e4m3(to_e4m3(value)); });
}

/// Rounds to a multiple of `step`, which is a power of two. Floats near 2^23 steps are one step apart.
Lanes nearest_multiple(Lanes sizes, float step) { return (sizes + 0x1p23F * step) - 0x1p23F * step; }

/// Rounds to a float with so many bits of fraction, and with a float32's exponent.
Lanes nearest_float(Lanes values, std::uint32_t fraction_bits) {
  const int step = 1 << (f32_format::kFractionBits - fraction_bits);
  return std::bit_cast<Lanes>((std::bit_cast<IntLanes>(values) + step / 2) & -step);
}

Lanes nearest_e2m1(Lanes sizes) {
  return sizes < 2 ? nearest_multiple(sizes, 0.5F) : nearest_float(lesser(sizes, all(kLargestE2m1)), 1);
}

/// Up to `kLanes` neighbouring groups of a row. Element `i` has value `i` of each. Spare lanes repeat the last group.
class Groups {
 public:
  Groups(std::span<const float> values, int size) : size_(size) {
    if (size > kMostValues) throw std::logic_error("a group is too large to be rounded");
    std::array<const float*, kLanes> starts{};
    for (int lane = 0; lane < kLanes; ++lane) starts[lane] = &values[std::min(area(lane, size), values.size() - size)];
    for (int i = 0; i < size; ++i) {
      const auto at = [&](int lane) { return starts[lane][i]; };
      values_[i] = Lanes{at(0), at(1), at(2), at(3), at(4), at(5), at(6), at(7)};
    }
  }

  [[nodiscard]] const Lanes* begin() const { return values_; }
  [[nodiscard]] const Lanes* end() const { return values_ + size_; }
  [[nodiscard]] float size() const { return static_cast<float>(size_); }

 private:
  static constexpr int kMostValues = 128;

  Lanes values_[kMostValues];  // NOLINT(*-avoid-c-arrays): std::array drops vector attributes
  int size_;
};

/// A whole row, dealt out to the lanes.
struct Dealt {
  using LooseLanes [[gnu::vector_size(sizeof(Lanes)), gnu::aligned(alignof(float)), gnu::may_alias]] = float;

  std::span<const float> values;

  [[nodiscard]] const LooseLanes* begin() const { return reinterpret_cast<const LooseLanes*>(values.data()); }
  [[nodiscard]] const LooseLanes* end() const { return begin() + values.size() / kLanes; }
};

struct Range {
  Lanes least;
  Lanes most;

  [[nodiscard]] Lanes peak() const { return greater(-least, most); }
};

// Comparisons drop NaN, so `value * 0` is summed as well: that sum is NaN if a value is not finite, and otherwise 0.
Range range_of(const auto& values) {
  Range range{*values.begin(), *values.begin()};
  Lanes zero_or_nan{};
  for (const Lanes value : values) {
    range = {lesser(range.least, value), greater(range.most, value)};
    zero_or_nan += value * 0;
  }
  return {range.least + zero_or_nan, range.most + zero_or_nan};
}

float sum_of(Lanes values) {
  float sum = 0;
  for (int lane = 0; lane < kLanes; ++lane) sum += values[lane];
  return sum;
}

/// `nearest` rounds a magnitude that was divided by the scale.
Lanes squared_error(const auto& values, Lanes scales, auto nearest) {
  const Lanes factors = reciprocal(scales);
  Lanes sums{};
  for (const Lanes value : values) {
    const Lanes size = magnitude(value);
    const Lanes error = nearest(size * factors) * scales - size;
    sums += error * error;
  }
  return sums;
}

/// The scales with the least error so far. The first win a tie, and stay if an error is NaN.
struct BestScales {
  Lanes scales;
  Lanes errors = all(INFINITY);

  void consider(Lanes candidates, Lanes squared_errors) {
    scales = squared_errors < errors ? candidates : scales;
    errors = lesser(squared_errors, errors);
  }
};

template <class Code>
void convert(std::span<const float> values, std::uint8_t* __restrict codes, Code code) {
  for (std::size_t i = 0; i < values.size(); ++i) codes[i] = code(values[i]);
}

float row_peak(std::span<const float> values) {
  const Lanes peaks = range_of(Dealt{values}).peak();
  const float zero_or_nan = sum_of(peaks * 0);
  return std::ranges::max(std::bit_cast<std::array<float, kLanes>>(peaks)) + zero_or_nan;
}

// A float's relative error does not depend on its size, so a larger scale clips nothing and only moves the grid.
void round_to_fp8(EncodedRow& row, std::span<const float> values) {
  const Lanes peak = all(row_peak(values));
  const auto nearest = [](Lanes sizes) { return nearest_float(sizes, e4m3_format::kFractionBits); };
  BestScales best{peak};
  for (const float code_of_peak : {kLargestE4m3, 384.0F, 320.0F, 256.0F}) {
    const Lanes scale = nearest_bf16(peak / code_of_peak);
    best.consider(scale, all(sum_of(squared_error(Dealt{values}, scale, nearest))));
  }
  row.row_scale = best.scales[0];
  convert(values, row.codes.data(),
          [factor = reciprocal(row.row_scale)](float value) { return to_e4m3(value * factor); });
}

/// `fit` gives the `Grids` of some groups, and `coder_of(group)` the function from a value to its code.
void round_groups(EncodedRow& row, std::span<const float> values, auto fit, auto coder_of) {
  const int size = row.encoding.group;
  const int groups = row.encoding.groups(row.columns);
  for (int first = 0; first < groups; first += kLanes) {
    const auto [scales, offsets] = fit(Groups(values.subspan(area(first, size)), size));
    for (int lane = 0; lane < std::min(kLanes, groups - first); ++lane) {
      row.scales[first + lane] = scales[lane];
      if (!row.offsets.empty()) row.offsets[first + lane] = offsets[lane];
    }
  }
  const std::span loose = loose_codes(row.columns);
  for (int group = 0; group < groups; ++group)
    convert(values.subspan(area(group, size), size), &loose[area(group, size)], coder_of(group));
  pack_codes(row.encoding.bits, loose, row.codes.data());
}

/// The values that each group can hold.
struct Grids {
  Lanes scales;
  Lanes offsets;
};

Grids spanning_grids(const Groups& groups, float largest_code) {
  const auto [least, most] = range_of(groups);
  const Lanes offsets = nearest_bf16(least);
  return {nearest_bf16((most - offsets) / largest_code), offsets};
}

/// Takes codes from three ranges, and fits a line through each set by least squares. Narrower ranges give up the
/// extreme values for finer steps.
Grids refitted_grids(const Groups& groups, float largest_code) {
  const Grids spanning = spanning_grids(groups, largest_code);
  Lanes mean{};
  for (const Lanes value : groups) mean += value;
  mean /= groups.size();

  Grids best = spanning;
  Lanes most_explained{};
  for (const auto& [cut_below, cut_above] : {std::pair{0.1F, 0.1F}, {0.6F, 0.2F}, {0.2F, 0.6F}}) {  // in steps
    const Lanes least = spanning.offsets + cut_below * spanning.scales;
    const Lanes factors = reciprocal(spanning.scales * (1 - (cut_below + cut_above) / largest_code));
    Lanes codes{};
    Lanes squares{};
    Lanes products{};
    for (const Lanes value : groups) {
      const Lanes code = nearest_multiple(lesser(greater((value - least) * factors, Lanes{}), all(largest_code)), 1);
      codes += code;
      squares += code * code;
      products += code * (value - mean);
    }
    const Lanes mean_code = codes / groups.size();
    const Lanes slopes = products * reciprocal(squares - codes * mean_code);
    const Lanes explained = slopes * products;
    const Lanes scales = nearest_bf16(slopes);
    best.scales = explained > most_explained ? scales : best.scales;
    best.offsets = explained > most_explained ? nearest_bf16(mean - scales * mean_code) : best.offsets;
    most_explained = greater(explained, most_explained);
  }
  return best;
}

/// Gives the function from a value to the nearest integer code.
auto integer_coder(Encoding encoding, float scale, float offset) {
  return [=, factor = reciprocal(scale), largest_code = static_cast<float>((1 << encoding.bits) - 1)](float value) {
    const float level = (value - offset) * factor + 0.5F;
    const float positive = level > 0 ? level : 0;
    return static_cast<std::uint8_t>(static_cast<int>(positive < largest_code ? positive : largest_code));
  };
}

void round_to_affine(EncodedRow& row, std::span<const float> values) {
  // With 8 bits, rounding the scale and the offset to bf16 would undo a fit.
  const bool refits = row.encoding.bits < 8;
  const auto largest_code = static_cast<float>((1 << row.encoding.bits) - 1);
  const auto fit = [&](const Groups& groups) {
    return refits ? refitted_grids(groups, largest_code) : spanning_grids(groups, largest_code);
  };
  round_groups(row, values, fit,
               [&](int group) { return integer_coder(row.encoding, row.scales[group], row.offsets[group]); });
}

// `--quantize` offers neither of the next two encodings. Benchmarks need them, so they are rounded in the plainest way.

auto scaling_peaks_to(float level) {
  return [level](const Groups& groups) { return Grids{nearest_bf16(range_of(groups).peak() / level)}; };
}

void round_to_centred(EncodedRow& row, std::span<const float> values) {
  const auto middle = static_cast<float>(row.encoding.middle_code());
  round_groups(row, values, scaling_peaks_to(middle - 0.5F),
               [&](int group) { return integer_coder(row.encoding, row.scales[group], -middle * row.scales[group]); });
}

void round_to_table(EncodedRow& row, std::span<const float> values) {
  const CodeTable table = row.encoding.code_table();
  const float largest = static_cast<float>(std::ranges::max(table.levels)) * table.unit;
  round_groups(row, values, scaling_peaks_to(largest), [&](int group) {
    return [&table, factor = reciprocal(row.scales[group] * table.unit)](float value) {
      const auto distance = [=](float level) { return std::abs(level - value * factor); };
      return std::ranges::min_element(table.levels, {}, distance) - table.levels.begin();
    };
  });
}

void round_to_nvfp4(EncodedRow& row, std::span<const float> values, float tensor_peak) {
  // Files hold the reciprocal of this scale. It is rounded up to a power of two, whose reciprocal is exact.
  if (tensor_peak != 0) row.row_scale = power_of_two_scale(tensor_peak, kLargestE2m1 * kLargestE4m3);
  const auto fit = [&](const Groups& groups) {
    const Lanes peaks = range_of(groups).peak() * reciprocal(row.row_scale);
    BestScales best{peaks};
    // The gap between the codes 4 and 6 is wide, so many groups do better without the largest.
    for (const float code_of_peak : {kLargestE2m1, 6.7F, 4.0F}) {
      const Lanes scales = nearest_e4m3(peaks / code_of_peak);
      best.consider(scales,
                    squared_error(groups, scales * row.row_scale, [](Lanes sizes) { return nearest_e2m1(sizes); }));
    }
    return Grids{best.scales};
  };
  round_groups(row, values, fit, [&](int group) {
    return [factor = reciprocal(row.scales[group] * row.row_scale)](float value) { return to_e2m1(value * factor); };
  });
}

}  // namespace

float power_of_two_scale(float peak, float largest_code) {
  return std::exp2(std::ceil(std::log2(peak / largest_code)));
}

// AVX2 gives the same bits, because FMA stays off. Clang cannot flatten a clone, and the loader would pick a clone
// before ThreadSanitizer has started.
#if !defined(__x86_64__) || defined(__clang__) || defined(__SANITIZE_THREAD__)
#define FRESCO_VECTOR_CLONES
#else
#define FRESCO_VECTOR_CLONES [[gnu::target_clones("avx2", "default"), gnu::flatten]]
#endif

FRESCO_VECTOR_CLONES float peak_of(std::span<const float> values) { return row_peak(values); }

FRESCO_VECTOR_CLONES void round_values(EncodedRow& row, std::span<const float> values, float tensor_peak) {
  switch (row.encoding.kind) {
    case Kind::bf16:
      std::ranges::transform(values, reinterpret_cast<Bf16*>(row.codes.data()),
                             [](float value) { return to_bf16(value); });
      return;
    case Kind::fp8:
      return round_to_fp8(row, values);
    case Kind::affine:
      return round_to_affine(row, values);
    case Kind::centred:
      return round_to_centred(row, values);
    case Kind::table:
      return row.encoding == kNvfp4 ? round_to_nvfp4(row, values, tensor_peak) : round_to_table(row, values);
  }
}

}  // namespace fresco
