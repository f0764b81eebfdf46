#include "hub/client.h"

#include <curl/curl.h>

#include <algorithm>
#include <chrono>
#include <regex>
#include <thread>

#include "base/error.h"
#include "base/host.h"
#include "hub/settings.h"

namespace fresco::hub {
namespace {

constexpr int kRetries = 4;
constexpr std::chrono::milliseconds kFirstWait{500};
constexpr std::chrono::seconds kLongestWait{300};  // the hub counts requests over five minutes
constexpr long kStallSeconds = 30;
constexpr std::size_t kMaxPageBytes = 16U << 20U;
constexpr std::size_t kMaxHeaderBytes = 4096;

bool is_passing(long status) {
  return status == 408 || status == 429 || (status >= 500 && status <= 504 && status != 501);
}

bool broke_off(CURLcode result) {
  return result == CURLE_PARTIAL_FILE || result == CURLE_RECV_ERROR || result == CURLE_SEND_ERROR ||
         result == CURLE_GOT_NOTHING || result == CURLE_HTTP2_STREAM || result == CURLE_OPERATION_TIMEDOUT;
}

std::optional<std::string> first_match(const std::string& text, const char* pattern) {
  std::smatch match;
  return std::regex_search(text, match, std::regex(pattern)) ? std::optional(match.str(1)) : std::nullopt;
}

}  // namespace

/// The bytes from `next` up to `end`, or with no end all that there are.
struct Client::Transfer {
  const Sink& sink;
  std::size_t next = 0;
  std::optional<std::size_t> end;
  CURL* curl = nullptr;
  std::optional<std::size_t> position;  // of the next byte that the server sends
  std::exception_ptr failure;           // which must not unwind through the library

  [[nodiscard]] long status() const {
    long code = 0;
    curl_easy_getinfo(curl, CURLINFO_RESPONSE_CODE, &code);
    return code;
  }

  // A server that ignores the range starts at 0.
  static std::size_t receive(char* data, std::size_t /*one*/, std::size_t count, void* self) {
    auto& transfer = *static_cast<Transfer*>(self);
    if (transfer.status() != 200 && transfer.status() != 206) return 0;
    const std::size_t first = transfer.position.value_or(transfer.status() == 206 ? transfer.next : 0);
    transfer.position = first + count;
    const std::size_t last = std::min(first + count, transfer.end.value_or(first + count));
    try {
      if (last > transfer.next) transfer.sink(transfer.next, {data + (transfer.next - first), last - transfer.next});
    } catch (...) {
      transfer.failure = std::current_exception();
      return 0;
    }
    transfer.next = std::max(transfer.next, last);
    return last == first + count ? count : 0;
  }
};

void Client::close(void* curl) { curl_easy_cleanup(curl); }

// libcurl leaves the token out when a redirect changes the host, the port or the scheme.
Client::Client() : endpoint_(hub_endpoint()), curl_(curl_easy_init()) {
  CURL* curl = curl_.get();
  curl_easy_setopt(curl, CURLOPT_PROTOCOLS_STR, endpoint_.starts_with("https:") ? "https" : "http,https");
  curl_easy_setopt(curl, CURLOPT_FOLLOWLOCATION, 1L);
  curl_easy_setopt(curl, CURLOPT_MAXREDIRS, 10L);
  curl_easy_setopt(curl, CURLOPT_NOSIGNAL, 1L);
  curl_easy_setopt(curl, CURLOPT_USERAGENT, "fresco");
  curl_easy_setopt(curl, CURLOPT_CONNECTTIMEOUT, kStallSeconds);
  curl_easy_setopt(curl, CURLOPT_LOW_SPEED_LIMIT, 1L);
  curl_easy_setopt(curl, CURLOPT_LOW_SPEED_TIME, kStallSeconds);
  curl_easy_setopt(curl, CURLOPT_BUFFERSIZE, 1L << 20U);
  curl_easy_setopt(curl, CURLOPT_WRITEFUNCTION, &Transfer::receive);
  if (const auto file = environment_variable("SSL_CERT_FILE")) curl_easy_setopt(curl, CURLOPT_CAINFO, file->c_str());
  if (const auto token = hub_token()) {
    curl_easy_setopt(curl, CURLOPT_HTTPAUTH, CURLAUTH_BEARER);
    curl_easy_setopt(curl, CURLOPT_XOAUTH2_BEARER, token->c_str());
  }
}

Client::Page Client::get(const std::string& path, const std::string& what) {
  Page page;
  const Sink append = [&](std::size_t offset, std::string_view bytes) {
    if (offset + bytes.size() > kMaxPageBytes)
      fail(ErrorKind::checkpoint, "the hub's answer for {} is too long; check HF_ENDPOINT", what);
    page.body += bytes;
  };
  Transfer transfer{append};
  perform(path, what, transfer);
  // Mirrors pass on links to the hub itself. Only the path is taken, so that the token goes nowhere else.
  page.next = first_match(header("Link"), R"re(<[^>]*?(/api/models/[^>]*)>;\s*rel="next")re");
  return page;
}

void Client::get_range(const std::string& path, const std::string& what, std::size_t begin, std::size_t end,
                       const Sink& sink) {
  Transfer transfer{sink, begin, end};
  perform(path, what, transfer);
}

void Client::perform(const std::string& path, const std::string& what, Transfer& transfer) {
  CURL* curl = transfer.curl = curl_.get();
  curl_easy_setopt(curl, CURLOPT_URL, (endpoint_ + path).c_str());
  curl_easy_setopt(curl, CURLOPT_WRITEDATA, &transfer);
  for (int failures = 0;; ++failures) {
    const std::size_t start = transfer.next;
    transfer.position.reset();
    curl_easy_setopt(curl, CURLOPT_RANGE,
                     transfer.end ? fmt::format("{}-{}", start, *transfer.end - 1).c_str() : nullptr);
    const CURLcode result = curl_easy_perform(curl);
    if (transfer.failure) std::rethrow_exception(transfer.failure);
    const long status = transfer.status();
    const bool refused = status >= 400;
    if (!refused && (transfer.end ? transfer.next == *transfer.end : result == CURLE_OK)) return;
    if (!refused && result != CURLE_OK && (!broke_off(result) || (status == 0 && result == CURLE_OPERATION_TIMEDOUT))) {
      fail(ErrorKind::checkpoint, "cannot reach {} for {} ({}); check the network and HF_ENDPOINT", endpoint_, what,
           curl_easy_strerror(result));
    }
    if (transfer.next > start) failures = 0;
    if (refused && (!is_passing(status) || failures == kRetries)) refuse(status, what);
    if (failures == kRetries) {
      fail(ErrorKind::checkpoint, "the hub broke off {} after {} bytes; run the command again to resume", what,
           transfer.next);
    }
    auto seconds = first_match(header("RateLimit"), R"(r=0;\s*t=(\d{1,6}))");
    if (!seconds) seconds = first_match(header("Retry-After"), R"(^(\d{1,6})$)");
    if (seconds && std::stoi(*seconds) > kLongestWait.count()) refuse(status, what);
    std::this_thread::sleep_for(seconds ? std::chrono::seconds(std::stoi(*seconds)) : kFirstWait * (1 << failures));
  }
}

std::string Client::header(const char* name) const {
  curl_header* found = nullptr;
  if (curl_easy_header(curl_.get(), name, 0, CURLH_HEADER, -1, &found) != CURLHE_OK) return {};
  return std::string(std::string_view(found->value).substr(0, kMaxHeaderBytes));
}

// To a stranger, the hub answers 401 for what does not exist too.
void Client::refuse(long status, const std::string& what) const {
  const auto say = [&](std::string_view problem, std::string_view remedy) {
    return Error(ErrorKind::checkpoint,
                 fmt::format("{} {} (status {} from {}); {}", what, problem, status, endpoint_, remedy));
  };
  if (header("X-Error-Code") == "GatedRepo") throw say("is gated", "accept its terms on the hub, and set HF_TOKEN");
  if (status == 401 || status == 403)
    throw say("is private or does not exist", "check the name or the path, and HF_TOKEN");
  if (status == 404) throw say("was not found", "check the name or the path");
  if (status == 429) throw say("was asked for too often", "wait some minutes, or set HF_TOKEN for a higher limit");
  throw say("could not be fetched", "try again later");
}

}  // namespace fresco::hub
