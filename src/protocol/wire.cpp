#include "protocol/wire.h"

#include <fmt/format.h>

#include <atomic>
#include <nlohmann/json.hpp>

#include "base/json.h"
#include "base/numbers.h"
#include "base/random.h"

namespace fresco::protocol {
namespace {

using nlohmann::json;

json candidate_json(const Candidate& candidate) {
  return {{"token", candidate.bytes},
          {"logprob", candidate.logprob},
          {"bytes", std::vector<unsigned char>(candidate.bytes.begin(), candidate.bytes.end())}};
}

}  // namespace

// A random device is slow to open, so it only seeds a counter.
std::string random_tag() {
  static std::atomic<std::uint64_t> next = random_seed();
  return fmt::format("{:016x}", scramble(next++));
}

std::string frame(const nlohmann::json& data) { return "data: " + to_json_text(data) + "\n\n"; }

std::string named_frame(const nlohmann::json& data) {
  return "event: " + data["type"].get<std::string>() + "\n" + frame(data);
}

std::string open_member(const json& object, std::string_view key) {
  std::string text = to_json_text(object);
  text.back() = ',';
  return text.append("\"").append(key).append("\":");
}

json odds_json(const TokenOdds& odds) {
  json token = candidate_json(odds.chosen);
  json& top = token["top_logprobs"];
  top = json::array();
  for (const Candidate& candidate : odds.top) top.push_back(candidate_json(candidate));
  return token;
}

}  // namespace fresco::protocol
