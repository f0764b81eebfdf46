#pragma once

#include <array>
#include <cstddef>
#include <cstdint>
#include <initializer_list>
#include <span>

namespace fresco {

using Digest = std::array<std::uint8_t, 32>;

/// Returns the SHA-256 of the concatenated parts.
Digest sha256(std::initializer_list<std::span<const std::byte>> parts);

template <class T>
std::span<const std::byte> bytes_of(const T& value) {
  return std::as_bytes(std::span(&value, 1));
}

}  // namespace fresco
