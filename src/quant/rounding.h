#pragma once

#include "quant/row.h"

namespace fresco {

/// Fills a row that already has its encoding and size. `EncodedRow::encode` says how.
void round_values(EncodedRow& row, std::span<const float> values, float tensor_peak);

/// The largest magnitude, or NaN if a value is not finite. The number of values must be a multiple of 8.
float peak_of(std::span<const float> values);

/// The least power of two that is a large enough scale for `largest_code` to reach `peak`.
float power_of_two_scale(float peak, float largest_code);

}  // namespace fresco
