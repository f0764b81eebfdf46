#pragma once

#include <cstdint>
#include <random>

namespace fresco {

/// Returns a seed from the system's source of randomness.
inline std::uint64_t random_seed() {
  std::random_device device;
  return std::uniform_int_distribution<std::uint64_t>()(device);
}

}  // namespace fresco
