// Who may talk to the server. Each check throws a `protocol::Failure`.
#pragma once

#include <string>
#include <vector>

#include "server/http.h"

namespace fresco::server {

struct Access {
  std::vector<std::string> keys;         ///< The API keys. If there are none, no key is needed.
  std::vector<std::string> hosts;        ///< Names besides localhost and numeric addresses, or "*".
  std::vector<std::string> origins;      ///< Web origins besides the server's own, or "*".
  std::vector<std::string> image_hosts;  ///< The hosts from which the server may fetch a request's images.
};

/// Guards against DNS rebinding, in which a web page points its own host name at a local server. The `Host` header then
/// still has that name.
void check_host(const Access& access, const Exchange& exchange);

/// Adds the CORS headers for an origin that is allowed.
void check_origin(const Access& access, Exchange& exchange);

/// Returns the key that the client sent, or an empty one if the server needs none.
std::string check_key(const Access& access, const Exchange& exchange);

}  // namespace fresco::server
