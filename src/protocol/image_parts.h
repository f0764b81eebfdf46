#pragma once

#include "base/json.h"
#include "protocol/protocol.h"

namespace fresco::protocol {

/// Reads the images of one request, within the server's limits. It never opens a file.
class ImageParts {
 public:
  explicit ImageParts(const Defaults& defaults) : defaults_(defaults) {}

  /// `field` is a URL, or an object with `url` and `detail`.
  Image read(const Field& field);
  Image read(const Field& url, const Field& detail);
  Image read_base64(const Field& data);

 private:
  void count(const Field& field);
  [[nodiscard]] std::string decode(const Field& field, std::string_view base64) const;
  [[nodiscard]] std::string bytes_at(const Field& field) const;

  const Defaults& defaults_;
  int count_ = 0;
};

}  // namespace fresco::protocol
