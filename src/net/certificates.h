#pragma once

#include <curl/curl.h>

namespace fresco::net {

/// Has HTTPS trust what `SSL_CERT_FILE` and `SSL_CERT_DIR` name, or else the system's certificates. An installation
/// brings its own libcurl, which does not know where this system keeps them.
void trust_system_certificates(CURL* curl);

}  // namespace fresco::net
