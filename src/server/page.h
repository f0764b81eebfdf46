// The built-in page. The build copies the files of page/ into the binary.
#pragma once

#include <span>
#include <string_view>

namespace fresco::server {

struct PageFile {
  std::string_view name;
  const char* content_type;
  std::string_view text;
};

std::span<const PageFile> page_files();

/// The Content-Security-Policy. It stops the page from contacting other servers, from running any other script, and
/// from parsing any string as HTML.
inline constexpr const char* kPagePolicy =
    "default-src 'none'; script-src 'self'; style-src 'self'; connect-src 'self'; img-src data:; base-uri 'none'; "
    "form-action 'none'; frame-ancestors 'none'; require-trusted-types-for 'script'";

}  // namespace fresco::server
