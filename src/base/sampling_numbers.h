#pragma once

#include <array>
#include <optional>
#include <string_view>
#include <utility>

#include "fresco/sampling.h"

namespace fresco {

/// The samplers' names, in flags and in requests.
inline constexpr auto kSamplers =
    std::to_array<std::pair<const char*, Sampler>>({{"entropy-bound", Sampler::entropy_bound},
                                                    {"confidence-threshold", Sampler::confidence_threshold},
                                                    {"orl", Sampler::orl}});

/// The row of `kSamplingNumbers` with this name, which must exist.
const SamplingNumber& sampling_number(std::string_view name);

[[nodiscard]] bool is_whole(const SamplingNumber& number);

/// `value` must be within the number's range.
void set_number(Sampling& sampling, const SamplingNumber& number, double value);

/// Throws an `Error` that names the first number outside its range.
void check_numbers(const Sampling& sampling);

}  // namespace fresco
