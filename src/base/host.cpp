#include "base/host.h"

#include <sys/resource.h>

#include <algorithm>
#include <cstdint>
#include <cstdlib>

#include "base/os.h"

namespace fresco {

std::size_t available_host_bytes() { return std::min(os::available_ram_bytes(), os::container_room_bytes()); }

std::size_t available_address_space() {
  rlimit limit{};
  if (getrlimit(RLIMIT_AS, &limit) != 0 || limit.rlim_cur == RLIM_INFINITY) return SIZE_MAX;
  return limit.rlim_cur - std::min<std::size_t>(limit.rlim_cur, os::mapped_bytes());
}

std::size_t allocatable_bytes() { return std::min(available_host_bytes(), available_address_space()); }

std::optional<std::string> environment_variable(const char* name) {
  const char* value = std::getenv(name);  // NOLINT(concurrency-mt-unsafe): no thread sets variables
  return value != nullptr && *value != '\0' ? std::optional<std::string>(value) : std::nullopt;
}

}  // namespace fresco
