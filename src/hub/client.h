#pragma once

#include <functional>
#include <optional>
#include <string>
#include <string_view>

#include "base/handle.h"

namespace fresco::hub {

/// Requests to the hub, for one thread. It follows redirects, sends the token to the hub alone, and tries again after a
/// broken transfer or a passing refusal. A failure throws an `Error` that names `what`.
class Client {
 public:
  struct Page {
    std::string body;
    std::optional<std::string> next;  ///< The path of the page that follows.
  };
  /// Takes bytes in order. It may throw.
  using Sink = std::function<void(std::size_t offset, std::string_view bytes)>;

  Client();

  /// `path` starts with a slash.
  Page get(const std::string& path, const std::string& what);
  void get_range(const std::string& path, const std::string& what, std::size_t begin, std::size_t end,
                 const Sink& sink);

 private:
  struct Transfer;
  static void close(void* curl);

  void perform(const std::string& path, const std::string& what, Transfer& transfer);
  [[nodiscard]] std::string header(const char* name) const;
  [[noreturn]] void refuse(long status, const std::string& what) const;

  std::string endpoint_;
  Handle<void*, close> curl_;
};

}  // namespace fresco::hub
