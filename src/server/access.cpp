#include "server/access.h"

#include <arpa/inet.h>
#include <fmt/format.h>

#include <algorithm>

#include "base/text.h"
#include "protocol/failure.h"

namespace fresco::server {
namespace {

using protocol::Failure;

/// Returns a host in lower case, without its port or an IPv6 address's brackets.
std::string host_name(std::string_view host) {
  return lower_case(host.starts_with('[') ? host.substr(1, host.find(']') - 1) : host.substr(0, host.find(':')));
}

bool is_address(const std::string& name) {
  in6_addr parsed{};
  return inet_pton(AF_INET, name.c_str(), &parsed) == 1 || inet_pton(AF_INET6, name.c_str(), &parsed) == 1;
}

/// Returns an origin as a browser sends it. People often copy one with a trailing slash.
std::string origin_name(std::string_view origin) {
  return lower_case(origin.ends_with('/') ? origin.substr(0, origin.size() - 1) : origin);
}

bool is_listed(const std::vector<std::string>& allowed, const std::string& name,
               std::string (*normalise)(std::string_view)) {
  return std::ranges::any_of(allowed,
                             [&](const std::string& entry) { return entry == "*" || normalise(entry) == name; });
}

/// Compares in constant time, so that timing does not reveal how much of the key was right.
bool is_key(std::string_view offered, std::string_view key) {
  std::size_t difference = offered.size() ^ key.size();
  for (std::size_t i = 0; i < offered.size(); ++i)
    difference |= static_cast<unsigned char>(offered[i] ^ key[i % key.size()]);
  return difference == 0;
}

}  // namespace

void check_host(const Access& access, const Exchange& exchange) {
  const std::string name = host_name(exchange.header("Host").value_or("localhost"));
  if (name == "localhost" || is_address(name) || is_listed(access.hosts, name, host_name)) return;
  throw Failure(403, "host_not_allowed",
                fmt::format("the host {:.100} is not allowed; start the server with --allow-host", name));
}

void check_origin(const Access& access, Exchange& exchange) {
  const std::optional<std::string> origin = exchange.header("Origin");
  if (!origin || origin_name(*origin) == origin_name("http://" + exchange.header("Host").value_or(""))) return;
  if (!is_listed(access.origins, origin_name(*origin), origin_name)) {
    throw Failure(403, "origin_not_allowed",
                  fmt::format("the origin {:.100} is not allowed; start the server with --allow-origin", *origin));
  }
  exchange.set_header("Access-Control-Allow-Origin", *origin);
  exchange.set_header("Vary", "Origin");
  if (exchange.method() != "OPTIONS") return;
  exchange.set_header("Access-Control-Allow-Methods", "GET, POST");
  exchange.set_header("Access-Control-Allow-Headers", exchange.header("Access-Control-Request-Headers").value_or("*"));
  exchange.set_header("Access-Control-Max-Age", "600");
}

std::string check_key(const Access& access, const Exchange& exchange) {
  if (access.keys.empty()) return {};
  constexpr std::string_view kScheme = "bearer ";
  std::vector<std::string> offered;
  if (const std::string value = exchange.header("Authorization").value_or(""); lower_case(value).starts_with(kScheme)) {
    offered.emplace_back(trim(std::string_view(value).substr(kScheme.size())));
  }
  if (const std::optional<std::string> value = exchange.header("X-Api-Key")) offered.push_back(*value);
  if (offered.empty()) {
    throw Failure(401, "missing_api_key", "this server needs an API key; send it as `Authorization: Bearer KEY`");
  }
  const auto key = std::ranges::find_first_of(offered, access.keys, is_key);
  if (key == offered.end()) {
    throw Failure(401, "invalid_api_key", "the API key is wrong; send one that the server was started with");
  }
  return *key;
}

}  // namespace fresco::server
