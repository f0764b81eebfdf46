#include "base/procfs.h"

#include <algorithm>
#include <cstdint>
#include <fstream>
#include <optional>
#include <string>

namespace fresco::procfs {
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

fs::path own_cgroup(const fs::path& root, const CgroupFiles& files) {
  std::ifstream memberships(root / "proc/self/cgroup");
  for (std::string line; std::getline(memberships, line);) {
    const std::size_t at = line.find(files.controller);
    if (at != std::string::npos) return line.substr(at + files.controller.size());
  }
  return {};
}

std::size_t room_in_hierarchy(const fs::path& root, const CgroupFiles& files) {
  std::size_t room = SIZE_MAX;
  for (fs::path group = own_cgroup(root, files);; group = group.parent_path()) {
    const fs::path folder = root / files.mount / group;
    if (const std::optional<std::size_t> limit = number_in(folder / files.limit)) {
      const std::size_t used = number_in(folder / "memory.stat", files.used).value_or(0);
      room = std::min(room, *limit - std::min(*limit, used));
    }
    if (!group.has_relative_path()) return room;
  }
}

}  // namespace

std::size_t available_ram_bytes(const fs::path& root) {
  const auto kibibytes = number_in(root / "proc/meminfo", "MemAvailable:");
  return kibibytes ? *kibibytes * 1024 : SIZE_MAX;
}

std::size_t room_in_cgroups(const fs::path& root) {
  return std::min(room_in_hierarchy(root, kCgroupV2), room_in_hierarchy(root, kCgroupV1));
}

std::size_t mapped_pages(const fs::path& root) { return number_in(root / "proc/self/statm").value_or(0); }

}  // namespace fresco::procfs
