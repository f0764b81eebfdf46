// What the operations' launchers see of Vulkan.
#pragma once

#include <array>
#include <map>
#include <span>
#include <string_view>

#include "backend/vulkan/gpu.h"
#include "backend/vulkan/shaders/arguments.h"

namespace fresco::vulkan {

/// A shader with values for its specialisation constants.
struct Kernel {
  std::string_view shader;  ///< As shaders/CMakeLists.txt names it.
  std::map<int, int> constants;
  int subgroup_size = 0;  ///< If it is 0, the driver chooses.

  auto operator<=>(const Kernel&) const = default;
};

/// What a launch waits for.
enum class Order : std::uint8_t {
  after,   ///< Everything before it.
  beside,  ///< Only what the launch before it waits for.
};

struct Launch {
  const char* name;  ///< Its row in a profile.
  Kernel kernel;
  std::array<int, 3> grid;  ///< A size of 0 stands for 1.
  Order order = Order::after;
  /// An upper bound on its arithmetic. A launch that could trip a watchdog is cut into several along `y`.
  double flops = 0;
};

/// Records the commands of a pass.
class Recorder {
 public:
  virtual ~Recorder() = default;

  [[nodiscard]] virtual const Gpu& gpu() const = 0;
  /// How many bytes lie between `address` and the end of its buffer.
  [[nodiscard]] virtual std::size_t bytes_from(const void* address) const = 0;

  /// Memory with undefined contents, which is valid until the operation ends.
  template <class T>
  T* scratch(std::size_t count) {
    return static_cast<T*>(scratch_bytes(count * sizeof(T)));
  }

  template <class Arguments>
  void launch(const Launch& what, const Arguments& arguments) {
    static_assert(sizeof(Arguments) <= kMostArgumentBytes);
    launch_with_bytes(what, std::as_bytes(std::span(&arguments, 1)));
  }

  /// These two wait for everything before them.
  virtual void fill_with_zeros(void* to, std::size_t bytes) = 0;
  virtual void copy(void* to, const void* from, std::size_t bytes) = 0;

  /// The push constants that every device has.
  static constexpr std::size_t kMostArgumentBytes = 128;

 private:
  virtual void* scratch_bytes(std::size_t bytes) = 0;
  virtual void launch_with_bytes(const Launch& what, std::span<const std::byte> arguments) = 0;
};

}  // namespace fresco::vulkan
