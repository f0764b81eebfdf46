#include "protocol/wire.h"

#include <fmt/format.h>

#include <atomic>
#include <nlohmann/json.hpp>

#include "base/json.h"
#include "base/numbers.h"
#include "base/random.h"

namespace fresco::protocol {

// A random device is slow to open, so it only seeds a counter.
std::string random_tag() {
  static std::atomic<std::uint64_t> next = random_seed();
  return fmt::format("{:016x}", scramble(next++));
}

std::string frame(const nlohmann::json& data) { return "data: " + to_json_text(data) + "\n\n"; }

std::string named_frame(const nlohmann::json& data) {
  return "event: " + data["type"].get<std::string>() + "\n" + frame(data);
}

}  // namespace fresco::protocol
