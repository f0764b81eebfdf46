#pragma once

#include <cstdint>
#include <random>

namespace fresco {

/// From the system's source of randomness.
inline std::uint64_t random_seed() {
  std::random_device device;
  return std::uniform_int_distribution<std::uint64_t>()(device);
}

}  // namespace fresco
