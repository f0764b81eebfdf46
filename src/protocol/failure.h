#pragma once

#include <exception>
#include <stdexcept>
#include <string>

namespace fresco::protocol {

/// An error as a client sees it.
class Failure : public std::runtime_error {
 public:
  Failure(int status, std::string code, const std::string& message, std::string field = {});

  /// Whatever was thrown while a request was served.
  static Failure from(const std::exception& error);

  [[nodiscard]] int status() const { return status_; }
  /// In OpenAI's shape.
  [[nodiscard]] std::string body() const;
  /// For a stream that has already begun.
  [[nodiscard]] std::string frame() const { return "data: " + body() + "\n\n"; }

 private:
  int status_;
  std::string code_;
  std::string field_;
};

}  // namespace fresco::protocol
