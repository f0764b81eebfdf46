#include "base/host.h"

#include <algorithm>
#include <cstdlib>
#include <fstream>
#include <limits>

namespace fresco {
namespace {

/// The number that follows `label`, or with no label the file's first.
std::optional<std::size_t> number_in(const char* path, std::string_view label = {}) {
  std::ifstream file(path);
  for (std::string word; word != label && file >> word;) continue;
  std::size_t number = 0;
  return file >> number ? std::optional(number) : std::nullopt;
}

}  // namespace

std::size_t available_host_bytes() {
  const auto kibibytes = number_in("/proc/meminfo", "MemAvailable:");
  const std::size_t machine = kibibytes ? *kibibytes * 1024 : std::numeric_limits<std::size_t>::max();
  const auto limit = number_in("/sys/fs/cgroup/memory.max");
  if (!limit) return machine;
  return std::min(machine, *limit - std::min(*limit, number_in("/sys/fs/cgroup/memory.stat", "anon").value_or(0)));
}

std::optional<std::string> environment_variable(const char* name) {
  const char* value = std::getenv(name);  // NOLINT(concurrency-mt-unsafe): no thread sets variables
  return value != nullptr && *value != '\0' ? std::optional<std::string>(value) : std::nullopt;
}

}  // namespace fresco
