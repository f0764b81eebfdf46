#include "hub/client.h"

#include <curl/curl.h>

#include <algorithm>
#include <array>
#include <chrono>
#include <regex>

#include "base/error.h"
#include "net/certificates.h"

namespace fresco::hub {
namespace {

constexpr int kRetries = 4;
constexpr std::chrono::milliseconds kFirstWait{500};
constexpr std::chrono::seconds kLongestWait{300};  // the hub counts requests over five minutes
constexpr long kStallSeconds = 30;
constexpr std::size_t kMaxPageBytes = 16U << 20U;
constexpr std::size_t kMaxHeaderBytes = 4096;
constexpr long kMaxRedirects = 10;
constexpr long kBufferBytes = 1L << 20U;

constexpr long kOk = 200;
constexpr long kPartialContent = 206;
constexpr long kFirstErrorStatus = 400;
constexpr long kUnauthorized = 401;
constexpr long kForbidden = 403;
constexpr long kNotFound = 404;
constexpr long kTooManyRequests = 429;
/// A timeout, the rate limit, and the server errors that usually pass.
constexpr std::array kTransientStatuses{408L, kTooManyRequests, 500L, 502L, 503L, 504L};
constexpr std::array kFailedConnections{CURLE_COULDNT_RESOLVE_PROXY, CURLE_COULDNT_RESOLVE_HOST, CURLE_COULDNT_CONNECT,
                                        CURLE_SSL_CONNECT_ERROR, CURLE_OPERATION_TIMEDOUT};
/// `CURLE_OK` is in this list because a body that is shorter than its range ends without an error.
constexpr std::array kBrokenTransfers{CURLE_OK,    CURLE_PARTIAL_FILE, CURLE_RECV_ERROR, CURLE_SEND_ERROR,
                                      CURLE_HTTP2, CURLE_HTTP2_STREAM, CURLE_GOT_NOTHING};

bool is_among(const auto& values, auto value) { return std::ranges::count(values, value) > 0; }

std::optional<std::string> first_match(const std::string& text, const char* pattern) {
  std::smatch match;
  return std::regex_search(text, match, std::regex(pattern)) ? std::optional(match.str(1)) : std::nullopt;
}

}  // namespace

struct Client::Failure {
  std::string cause;
  std::string remedy;
  bool is_transient = false;
};

/// A transfer of the bytes from `next` up to `end`. Without an `end`, it takes all that the server sends.
struct Client::Transfer {
  const Session& session;
  const Sink& sink;
  std::size_t next = 0;
  std::optional<std::size_t> end;
  CURL* curl = nullptr;
  std::optional<std::size_t> position;  // the offset of the next byte that the server sends
  // An exception from a callback is kept here, because it must not unwind through libcurl.
  std::exception_ptr thrown;

  [[nodiscard]] long status() const {
    long code = 0;
    curl_easy_getinfo(curl, CURLINFO_RESPONSE_CODE, &code);
    return code;
  }

  // libcurl's write callback. Returning less than `count` ends the transfer. A server that ignores the range sends the
  // file from its start, and the bytes outside the range are then dropped.
  static std::size_t receive(char* data, std::size_t /*one*/, std::size_t count, void* self) {
    auto& transfer = *static_cast<Transfer*>(self);
    const long status = transfer.status();
    if (status != kOk && status != kPartialContent) return 0;
    const std::size_t first = transfer.position.value_or(status == kPartialContent ? transfer.next : 0);
    transfer.position = first + count;
    const std::size_t last = std::min(first + count, transfer.end.value_or(first + count));
    try {
      if (last > transfer.next) transfer.sink(transfer.next, {data + (transfer.next - first), last - transfer.next});
    } catch (...) {
      transfer.thrown = std::current_exception();
      return 0;
    }
    transfer.next = std::max(transfer.next, last);
    return last == first + count ? count : 0;
  }

  // libcurl's progress callback, which it calls even while the server is silent.
  static int poll(void* self, curl_off_t /*to_receive*/, curl_off_t /*received*/, curl_off_t /*to_send*/,
                  curl_off_t /*sent*/) {
    auto& transfer = *static_cast<Transfer*>(self);
    try {
      transfer.session.check_stop();
      return 0;
    } catch (...) {
      transfer.thrown = std::current_exception();
      return 1;
    }
  }
};

void Client::close(void* curl) { curl_easy_cleanup(curl); }

// libcurl leaves the token out when a redirect changes the host, the port or the scheme.
Client::Client(Session& session, std::stop_token no_retries)
    : session_(session), no_retries_(std::move(no_retries)), curl_(curl_easy_init()) {
  CURL* curl = curl_.get();
  curl_easy_setopt(curl, CURLOPT_PROTOCOLS_STR, session.endpoint().starts_with("https:") ? "https" : "http,https");
  curl_easy_setopt(curl, CURLOPT_FOLLOWLOCATION, 1L);
  curl_easy_setopt(curl, CURLOPT_MAXREDIRS, kMaxRedirects);
  curl_easy_setopt(curl, CURLOPT_NOSIGNAL, 1L);
  curl_easy_setopt(curl, CURLOPT_USERAGENT, "fresco");
  curl_easy_setopt(curl, CURLOPT_HTTPAUTH, CURLAUTH_BEARER);
  curl_easy_setopt(curl, CURLOPT_CONNECTTIMEOUT, kStallSeconds);
  curl_easy_setopt(curl, CURLOPT_LOW_SPEED_LIMIT, 1L);
  curl_easy_setopt(curl, CURLOPT_LOW_SPEED_TIME, kStallSeconds);
  curl_easy_setopt(curl, CURLOPT_BUFFERSIZE, kBufferBytes);
  curl_easy_setopt(curl, CURLOPT_WRITEFUNCTION, &Transfer::receive);
  curl_easy_setopt(curl, CURLOPT_XFERINFOFUNCTION, &Transfer::poll);
  curl_easy_setopt(curl, CURLOPT_NOPROGRESS, 0L);
  net::trust_system_certificates(curl);
}

Client::Page Client::get(const std::string& path, const std::string& what) {
  Page page;
  const Sink append = [&](std::size_t offset, std::string_view bytes) {
    if (offset + bytes.size() > kMaxPageBytes) {
      fail(ErrorKind::checkpoint, "the hub's answer for {} is too long; check HF_ENDPOINT", what);
    }
    page.body += bytes;
  };
  Transfer transfer{session_, append};
  perform(path, what, transfer);
  // A mirror may pass on links that point to the hub itself. Only the path is used, so the token goes to no other host.
  page.next = first_match(header("Link"), R"re(<[^>]*?(/api/models/[^>]*)>;\s*rel="next")re");
  return page;
}

void Client::get_range(const std::string& path, const std::string& what, std::size_t begin, std::size_t end,
                       const Sink& sink) {
  Transfer transfer{session_, sink, begin, end};
  perform(path, what, transfer);
}

void Client::perform(const std::string& path, const std::string& what, Transfer& transfer) {
  CURL* curl = curl_.get();
  transfer.curl = curl;
  curl_easy_setopt(curl, CURLOPT_URL, (session_.endpoint() + path).c_str());
  curl_easy_setopt(curl, CURLOPT_WRITEDATA, &transfer);
  curl_easy_setopt(curl, CURLOPT_XFERINFODATA, &transfer);

  const bool token_is_saved = session_.token().value_or(Token{}).is_saved;
  int retries = 0;
  while (true) {
    const std::size_t start = transfer.next;
    const bool with_token = session_.sends_token();
    const std::optional<Failure> failure = attempt(what, transfer, with_token);
    if (!failure) return;
    if (transfer.status() == kUnauthorized && with_token && token_is_saved) {
      session_.drop_token();
      continue;
    }

    if (transfer.next > start) retries = 0;  // progress resets the backoff
    const std::optional<std::chrono::seconds> asked = wait_asked_for();
    const std::chrono::milliseconds wait = asked ? *asked : kFirstWait * (1 << retries);
    const bool worth_waiting = failure->is_transient && retries < kRetries && wait <= kLongestWait;
    if (!worth_waiting || !session_.wait_to_retry(wait, failure->cause, no_retries_)) {
      fail(ErrorKind::checkpoint, "{}; {}", failure->cause, failure->remedy);
    }
    ++retries;
  }
}

std::optional<Client::Failure> Client::attempt(const std::string& what, Transfer& transfer, bool with_token) {
  CURL* curl = curl_.get();
  const std::optional<Token>& token = session_.token();
  const std::string range = transfer.end ? fmt::format("{}-{}", transfer.next, *transfer.end - 1) : "";
  curl_easy_setopt(curl, CURLOPT_XOAUTH2_BEARER, with_token && token ? token->text.c_str() : nullptr);
  curl_easy_setopt(curl, CURLOPT_RANGE, transfer.end ? range.c_str() : nullptr);
  transfer.position.reset();

  const CURLcode result = curl_easy_perform(curl);
  if (transfer.thrown) std::rethrow_exception(transfer.thrown);
  if (transfer.status() >= kFirstErrorStatus) return refusal(transfer.status(), what);
  const bool is_complete = transfer.end ? transfer.next == *transfer.end : result == CURLE_OK;
  if (is_complete) return {};

  const bool stalled = result == CURLE_OPERATION_TIMEDOUT && transfer.position;
  if (stalled || is_among(kBrokenTransfers, result)) {
    return Failure{.cause = fmt::format("the hub broke off {} after {} bytes", what, transfer.next),
                   .remedy = "run the command again to resume",
                   .is_transient = true};
  }
  const bool untrusted = result == CURLE_PEER_FAILED_VERIFICATION || result == CURLE_SSL_CACERT_BADFILE;
  return Failure{
      .cause = fmt::format("cannot reach {} for {} ({})", session_.endpoint(), what, curl_easy_strerror(result)),
      .remedy = untrusted ? "install the system's ca-certificates, or name the right ones in SSL_CERT_FILE"
                          : "check the network and HF_ENDPOINT",
      .is_transient = is_among(kFailedConnections, result)};
}

Client::Failure Client::refusal(long status, const std::string& what) const {
  const auto say = [&](std::string_view problem, std::string remedy) {
    return Failure{.cause = fmt::format("{} {} (status {} from {})", what, problem, status, session_.endpoint()),
                   .remedy = std::move(remedy),
                   .is_transient = is_among(kTransientStatuses, status)};
  };
  const std::optional<Token>& token = session_.token();
  const std::string token_remedy =
      token && status == kUnauthorized ? fmt::format("renew the token in {}", token->source) : "set HF_TOKEN";
  if (header("X-Error-Code") == "GatedRepo") return say("is gated", "accept its terms on the hub, and " + token_remedy);
  // Without a token, the hub also answers 401 for a repository that does not exist.
  if (status == kUnauthorized || status == kForbidden) {
    return say("is private or does not exist", "check the name or the path, or " + token_remedy);
  }
  if (status == kNotFound) return say("was not found", "check the name or the path");
  if (status == kTooManyRequests)
    return say("was asked for too often", "wait some minutes, or set HF_TOKEN for a higher limit");
  return say("could not be fetched", "try again later");
}

// The hub's `RateLimit` header gives the requests that remain as `r`, and the seconds until the limit resets as `t`.
std::optional<std::chrono::seconds> Client::wait_asked_for() const {
  std::optional<std::string> seconds = first_match(header("RateLimit"), R"(r=0;\s*t=(\d{1,6}))");
  if (!seconds) seconds = first_match(header("Retry-After"), R"(^(\d{1,6})$)");
  if (!seconds) return {};
  return std::chrono::seconds(std::stoi(*seconds));
}

std::string Client::header(const char* name) const {
  curl_header* found = nullptr;
  if (curl_easy_header(curl_.get(), name, 0, CURLH_HEADER, -1, &found) != CURLHE_OK) return {};
  return std::string(std::string_view(found->value).substr(0, kMaxHeaderBytes));
}

}  // namespace fresco::hub
