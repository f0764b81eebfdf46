// Who may talk to the server. Each check throws a `protocol::Failure`.
#pragma once

#include <string>
#include <vector>

#include "server/http.h"

namespace fresco::server {

struct Access {
  std::vector<std::string> keys;         ///< With none, no key is needed.
  std::vector<std::string> hosts;        ///< Names besides localhost and numeric addresses, or "*".
  std::vector<std::string> origins;      ///< Web origins besides the server's own, or "*".
  std::vector<std::string> image_hosts;  ///< Where a request may have the server fetch an image.
};

/// A web page can reach a local server by pointing its own name at it; the name then gives it away.
void check_host(const Access& access, const Exchange& exchange);

/// Adds the CORS headers for an origin that is allowed.
void check_origin(const Access& access, Exchange& exchange);

/// Returns the key that the client sent, or an empty one if the server needs none.
std::string check_key(const Access& access, const Exchange& exchange);

}  // namespace fresco::server
