#pragma once

#include <functional>
#include <optional>
#include <stop_token>
#include <string>
#include <string_view>

#include "base/handle.h"
#include "hub/session.h"

namespace fresco::hub {

/// An HTTP client for the Hugging Face hub, for use by one thread. It follows redirects, and sends the token to the hub
/// alone. It retries after a failed connection, a broken transfer or a transient error status. A failure throws an
/// `Error` that names `what`.
class Client {
 public:
  struct Page {
    std::string body;
    std::optional<std::string> next;  ///< The path of the next page, if the answer is paginated.
  };
  /// Receives the bytes in order. It may throw.
  using Sink = std::function<void(std::size_t offset, std::string_view bytes)>;

  /// Once a stop is requested on `no_retries`, a request that fails is not tried again.
  explicit Client(Session& session, std::stop_token no_retries = {});

  /// `path` starts with a slash.
  Page get(const std::string& path, const std::string& what);
  void get_range(const std::string& path, const std::string& what, std::size_t begin, std::size_t end,
                 const Sink& sink);

 private:
  struct Transfer;
  struct Failure;
  static void close(void* curl);

  void perform(const std::string& path, const std::string& what, Transfer& transfer);
  /// Makes one request for the bytes that `transfer` still lacks.
  std::optional<Failure> attempt(const std::string& what, Transfer& transfer, bool with_token);
  [[nodiscard]] Failure refusal(long status, const std::string& what) const;
  [[nodiscard]] std::optional<std::chrono::seconds> wait_asked_for() const;
  [[nodiscard]] std::string header(const char* name) const;

  Session& session_;
  std::stop_token no_retries_;
  Handle<void*, close> curl_;
};

}  // namespace fresco::hub
