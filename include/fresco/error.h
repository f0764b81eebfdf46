#pragma once

#include <cstdint>
#include <stdexcept>
#include <string>
#include <utility>

namespace fresco {

enum class ErrorKind : std::uint8_t {
  invalid,     ///< A request or an option is wrong.
  too_long,    ///< The prompt does not fit the context.
  image,       ///< An image cannot be read or seen.
  busy,        ///< The queue is full, or memory is short for now.
  checkpoint,  ///< The model's files are missing, damaged or unsupported.
  device,      ///< The device is missing, too small, or has failed.
  generation,  ///< One request failed while it ran; the engine can serve the next.
  too_large,   ///< The request alone needs more memory than its `MemoryMeter` allows.
};

/// The exception for every failure that is not a bug in fresco. The message is one line with the cause and the remedy.
/// It names an option by its field, in backticks.
class Error : public std::runtime_error {
 public:
  Error(ErrorKind kind, const std::string& message, std::string field = {})
      : std::runtime_error(message), kind_(kind), field_(std::move(field)) {}

  [[nodiscard]] ErrorKind kind() const noexcept { return kind_; }
  /// The path of the field that is at fault, if one is.
  [[nodiscard]] const std::string& field() const noexcept { return field_; }

 private:
  ErrorKind kind_;
  std::string field_;
};

}  // namespace fresco
