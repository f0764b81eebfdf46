#pragma once

#include <chrono>
#include <functional>
#include <string>
#include <vector>

namespace fresco::server {

struct FetchRules {
  std::vector<std::string> hosts;  ///< The allowed hosts, each as `host` or `host:port`.
  std::size_t max_bytes = 0;
  std::chrono::seconds timeout{};
};

/// Downloads an http or https URL on an allowed host, following redirects only within that host. `reserve` is told of
/// each piece before it is kept, and may throw. Throws `protocol::FetchError`.
std::string fetch_image(const std::string& url, const FetchRules& rules,
                        const std::function<void(std::size_t)>& reserve);

}  // namespace fresco::server
