#pragma once

#include <curl/curl.h>

namespace fresco::net {

/// Makes HTTPS trust the certificates that `SSL_CERT_FILE` and `SSL_CERT_DIR` name, or else the system's. This is
/// needed because an installation brings its own libcurl, which does not know where this system keeps them.
void trust_system_certificates(CURL* curl);

}  // namespace fresco::net
