#include "server/image_fetcher.h"

#include <curl/curl.h>
#include <fmt/format.h>

#include <algorithm>

#include "base/handle.h"
#include "base/text.h"
#include "net/certificates.h"
#include "protocol/protocol.h"

namespace fresco::server {
namespace {

using protocol::FetchError;

constexpr int kMaxRedirects = 3;

/// A URL as libcurl parses it. libcurl also connects, so the host that is checked is the host that is reached.
class Url {
 public:
  explicit Url(const std::string& text) {
    if (text.find('\0') != std::string::npos ||
        curl_url_set(handle_.get(), CURLUPART_URL, text.c_str(), 0) != CURLUE_OK) {
      throw FetchError("is not a valid URL; send the image as a data: URL");
    }
  }

  [[nodiscard]] CURLU* get() const { return handle_.get(); }
  [[nodiscard]] std::string host() const { return lower_case(part(CURLUPART_HOST)); }

  [[nodiscard]] bool is_among(const std::vector<std::string>& hosts) const {
    return std::ranges::any_of(hosts, [&](const std::string& allowed) {
      return lower_case(allowed) == host() || lower_case(allowed) == host() + ":" + part(CURLUPART_PORT);
    });
  }

 private:
  [[nodiscard]] std::string part(CURLUPart which) const {
    char* text = nullptr;
    curl_url_get(handle_.get(), which, &text, CURLU_DEFAULT_PORT);
    const Handle<char*, curl_free> owner(text);
    return text != nullptr ? text : "";
  }

  Handle<CURLU*, curl_url_cleanup> handle_{curl_url()};
};

struct Download {
  std::size_t max_bytes;
  const std::function<void(std::size_t)>& reserve;
  std::string bytes;
  std::exception_ptr failure;  // kept here, because an exception must not unwind through libcurl

  static std::size_t receive(char* data, std::size_t /*one*/, std::size_t count, void* self) {
    auto& download = *static_cast<Download*>(self);
    try {
      if (download.bytes.size() + count > download.max_bytes)
        throw FetchError(protocol::image_too_large(download.max_bytes));
      download.reserve(count);
      download.bytes.append(data, count);
      return count;
    } catch (...) {
      download.failure = std::current_exception();
      return 0;
    }
  }
};

/// Downloads `url`, and returns the target of the redirect if the response is one.
std::optional<std::string> get(const Url& url, std::chrono::milliseconds time_left, Download& download) {
  const Handle<CURL*, curl_easy_cleanup> curl(curl_easy_init());
  curl_easy_setopt(curl.get(), CURLOPT_CURLU, url.get());
  curl_easy_setopt(curl.get(), CURLOPT_PROTOCOLS_STR, "http,https");
  curl_easy_setopt(curl.get(), CURLOPT_PROXY, "");
  curl_easy_setopt(curl.get(), CURLOPT_NOSIGNAL, 1L);
  curl_easy_setopt(curl.get(), CURLOPT_USERAGENT, "fresco");
  curl_easy_setopt(curl.get(), CURLOPT_TIMEOUT_MS, std::max<long>(time_left.count(), 1));
  curl_easy_setopt(curl.get(), CURLOPT_WRITEFUNCTION, &Download::receive);
  curl_easy_setopt(curl.get(), CURLOPT_WRITEDATA, &download);
  net::trust_system_certificates(curl.get());
  const CURLcode result = curl_easy_perform(curl.get());
  if (download.failure) std::rethrow_exception(download.failure);
  if (result != CURLE_OK)
    throw FetchError(fmt::format("could not be fetched ({}); check the URL", curl_easy_strerror(result)));

  long status = 0;
  const char* target = nullptr;
  curl_easy_getinfo(curl.get(), CURLINFO_RESPONSE_CODE, &status);
  curl_easy_getinfo(curl.get(), CURLINFO_REDIRECT_URL, &target);
  if (target != nullptr) return target;
  if (status != 200) throw FetchError(fmt::format("could not be fetched (status {}); check the URL", status));
  return {};
}

}  // namespace

std::string fetch_image(const std::string& url, const FetchRules& rules,
                        const std::function<void(std::size_t)>& reserve) {
  using Clock = std::chrono::steady_clock;
  const Clock::time_point deadline = Clock::now() + rules.timeout;
  Url place(url);
  const std::string host = place.host();
  if (!place.is_among(rules.hosts)) {
    throw FetchError(
        "is a remote image on a host that is not allowed; send a data: URL, or start the server with "
        "--allow-image-host");
  }
  for (int redirects = 0; redirects <= kMaxRedirects; ++redirects) {
    Download download{rules.max_bytes, reserve};
    const auto target = get(place, std::chrono::ceil<std::chrono::milliseconds>(deadline - Clock::now()), download);
    if (!target) return std::move(download.bytes);
    place = Url(*target);
    if (place.host() != host || !place.is_among(rules.hosts))
      throw FetchError("redirects to another host; give the final URL");
  }
  throw FetchError("redirects too often; give the final URL");
}

}  // namespace fresco::server
