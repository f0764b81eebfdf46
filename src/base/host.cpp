#include "base/host.h"

#include <sys/resource.h>
#include <unistd.h>

#include <algorithm>
#include <cstdint>
#include <cstdlib>
#include <fstream>

namespace fresco {
namespace {

namespace fs = std::filesystem;

/// Where one version of cgroups keeps a group's limit and use.
struct CgroupFiles {
  std::string_view controller;  ///< The text before the group's path in /proc/self/cgroup.
  const char* mount;
  const char* limit;
  std::string_view used;  ///< A label in memory.stat. It leaves out the page cache, which the kernel can reclaim.
};

constexpr CgroupFiles kCgroupV2{"::/", "sys/fs/cgroup", "memory.max", "anon"};
constexpr CgroupFiles kCgroupV1{":memory:/", "sys/fs/cgroup/memory", "memory.limit_in_bytes", "total_rss"};

/// Returns the number that follows `label` in a file, or the file's first number if the label is empty.
std::optional<std::size_t> number_in(const fs::path& path, std::string_view label = {}) {
  std::ifstream file(path);
  for (std::string word; word != label && file >> word;) continue;
  std::size_t number = 0;
  return file >> number ? std::optional(number) : std::nullopt;
}

std::size_t room_under(std::size_t limit, std::size_t used) { return limit - std::min(limit, used); }

fs::path own_cgroup(const fs::path& root, const CgroupFiles& files) {
  std::ifstream memberships(root / "proc/self/cgroup");
  for (std::string line; std::getline(memberships, line);) {
    const std::size_t at = line.find(files.controller);
    if (at != std::string::npos) return line.substr(at + files.controller.size());
  }
  return {};
}

std::size_t room_in_cgroups(const fs::path& root, const CgroupFiles& files) {
  std::size_t room = SIZE_MAX;
  for (fs::path group = own_cgroup(root, files);; group = group.parent_path()) {
    const fs::path folder = root / files.mount / group;
    if (const std::optional<std::size_t> limit = number_in(folder / files.limit)) {
      const std::size_t used = number_in(folder / "memory.stat", files.used).value_or(0);
      room = std::min(room, room_under(*limit, used));
    }
    if (!group.has_relative_path()) return room;
  }
}

std::size_t room_in_machine(const fs::path& root) {
  const auto kibibytes = number_in(root / "proc/meminfo", "MemAvailable:");
  return kibibytes ? *kibibytes * 1024 : SIZE_MAX;
}

}  // namespace

std::size_t available_ram_bytes() { return room_in_machine("/"); }

std::size_t available_host_bytes() { return available_host_bytes("/"); }

std::size_t available_host_bytes(const fs::path& root) {
  return std::min({room_in_machine(root), room_in_cgroups(root, kCgroupV2), room_in_cgroups(root, kCgroupV1)});
}

std::size_t available_address_space() {
  rlimit limit{};
  if (getrlimit(RLIMIT_AS, &limit) != 0 || limit.rlim_cur == RLIM_INFINITY) return SIZE_MAX;
  const std::size_t mapped_pages = number_in("/proc/self/statm").value_or(0);
  return room_under(limit.rlim_cur, mapped_pages * getpagesize());
}

std::size_t allocatable_bytes() { return std::min(available_host_bytes(), available_address_space()); }

std::optional<std::string> environment_variable(const char* name) {
  const char* value = std::getenv(name);  // NOLINT(concurrency-mt-unsafe): no thread sets variables
  return value != nullptr && *value != '\0' ? std::optional<std::string>(value) : std::nullopt;
}

}  // namespace fresco
