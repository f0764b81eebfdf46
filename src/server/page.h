// The built-in page. The build copies the files of page/ into the binary.
#pragma once

#include <string_view>

namespace fresco::server {

struct PageFile {
  const char* content_type;
  std::string_view text;
};

extern const PageFile kPageHtml;
extern const PageFile kPageCss;
extern const PageFile kPageScript;

/// The Content-Security-Policy. It stops the page from contacting other servers, and from running any other script.
inline constexpr const char* kPagePolicy =
    "default-src 'none'; script-src 'self'; style-src 'self'; connect-src 'self'; img-src data:; base-uri 'none'; "
    "form-action 'none'; frame-ancestors 'none'";

}  // namespace fresco::server
