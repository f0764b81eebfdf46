#pragma once

#include <cstdint>
#include <exception>
#include <stdexcept>
#include <string>
#include <string_view>

namespace fresco::protocol {

enum class Dialect : std::uint8_t { openai, anthropic, ollama };

/// Returns the error format that the clients of this route expect.
Dialect dialect_of(std::string_view path);

/// An error as a client sees it.
class Failure : public std::runtime_error {
 public:
  Failure(int status, std::string code, const std::string& message, std::string field = {});

  /// Converts any exception that was thrown while a request was served.
  static Failure from(const std::exception& error);

  [[nodiscard]] int status() const { return status_; }
  [[nodiscard]] const std::string& code() const { return code_; }
  [[nodiscard]] const std::string& field() const { return field_; }
  [[nodiscard]] std::string body(Dialect dialect) const;

 private:
  int status_;
  std::string code_;
  std::string field_;
};

}  // namespace fresco::protocol
