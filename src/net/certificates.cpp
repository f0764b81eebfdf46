#include "net/certificates.h"

#include <array>
#include <filesystem>

#include "base/host.h"

namespace fresco::net {
namespace {

constexpr std::array kSystemBundles{
    "/etc/ssl/certs/ca-certificates.crt",                 // Debian, Ubuntu, Arch, Gentoo, NixOS
    "/etc/pki/ca-trust/extracted/pem/tls-ca-bundle.pem",  // Fedora, RHEL, Amazon Linux
    "/etc/ssl/ca-bundle.pem",                             // SUSE
    "/etc/ssl/cert.pem",
};

std::optional<std::string> certificate_file() {
  if (auto file = environment_variable("SSL_CERT_FILE")) return file;
  for (const char* bundle : kSystemBundles) {
    if (std::error_code error; std::filesystem::exists(bundle, error)) return bundle;
  }
  return {};
}

}  // namespace

void trust_system_certificates(CURL* curl) {
  const std::optional<std::string> file = certificate_file();
  const std::optional<std::string> folder = environment_variable("SSL_CERT_DIR");
  if (file || folder) {
    // A null path clears the CA file that was compiled into libcurl, which may not exist here.
    curl_easy_setopt(curl, CURLOPT_CAINFO, file ? file->c_str() : nullptr);
    curl_easy_setopt(curl, CURLOPT_PROXY_CAINFO, file ? file->c_str() : nullptr);
  }
  if (folder) {
    curl_easy_setopt(curl, CURLOPT_CAPATH, folder->c_str());
    curl_easy_setopt(curl, CURLOPT_PROXY_CAPATH, folder->c_str());
  }
}

}  // namespace fresco::net
