// What Vulkan says about the machine's devices. Nothing here needs Vulkan's headers.
#pragma once

#include <cstddef>
#include <cstdint>
#include <optional>
#include <string>
#include <vector>

namespace fresco::vulkan {

/// The sizes of a cooperative multiplication of half-precision matrices into float32.
struct MatrixShape {
  int m;
  int n;
  int k;
  int subgroup_size;  ///< That its shaders run at.
};

struct Gpu {
  /// In order of preference.
  enum class Kind : std::uint8_t { discrete, integrated, other, software };

  std::string name;
  std::string driver;
  Kind kind = Kind::other;
  std::optional<std::string> problem;  ///< If the shaders cannot run on it: the cause, and what would help.

  std::size_t memory_bytes = 0;
  std::size_t largest_allocation = 0;
  int shared_bytes = 0;  ///< Of one workgroup.
  int subgroup_size = 0;
  std::optional<MatrixShape> matrices;
  bool has_integer_dot = false;  ///< It has int8 dot products, and does not emulate them more slowly than float32.

  [[nodiscard]] bool shares_host_memory() const { return kind == Kind::integrated || kind == Kind::software; }
};

struct GpuList {
  std::vector<Gpu> gpus;               ///< `vulkan:N` is the Nth.
  std::optional<std::string> problem;  ///< If there are none: the cause, and what would help.

  /// The usable one that is likely to be fastest. Only if there is no other is it a software device.
  [[nodiscard]] std::optional<int> best() const;
};

GpuList list_gpus();

}  // namespace fresco::vulkan
