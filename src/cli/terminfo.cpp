#include "cli/terminfo.h"

#include <fmt/format.h>

#include <array>
#include <cstdlib>
#include <filesystem>
#include <fstream>
#include <ranges>
#include <vector>

#include "base/host.h"

namespace fresco::cli {
namespace {

namespace fs = std::filesystem;

constexpr std::array kSystemFolders{"/etc/terminfo", "/lib/terminfo", "/usr/share/terminfo", "/usr/lib/terminfo"};
constexpr std::size_t kMaxDescriptionBytes = 32768;  // as in term(5)

/// Returns the folders to search, in the order that terminfo(5) gives.
std::vector<fs::path> folders_to_search() {
  std::vector<fs::path> folders;
  if (const auto own = environment_variable("TERMINFO")) folders.emplace_back(*own);
  if (const auto home = environment_variable("HOME")) folders.push_back(fs::path(*home) / ".terminfo");
  const std::string list = environment_variable("TERMINFO_DIRS").value_or("");
  for (const auto folder : std::views::split(list, ':')) {
    if (!folder.empty()) folders.emplace_back(folder.begin(), folder.end());
  }
  folders.insert(folders.end(), kSystemFolders.begin(), kSystemFolders.end());
  return folders;
}

}  // namespace

void use_system_terminfo() {
  const std::optional<std::string> terminal = environment_variable("TERM");
  if (!terminal) return;
  for (const fs::path& folder : folders_to_search()) {
    std::ifstream file(folder / terminal->substr(0, 1) / *terminal, std::ios::binary);
    std::string bytes(kMaxDescriptionBytes, '\0');
    bytes.resize(file.read(bytes.data(), std::ssize(bytes)).gcount());
    if (bytes.empty()) continue;
    // In place of a folder, TERMINFO may hold the compiled description itself.
    std::string value = "hex:";
    for (const unsigned char byte : bytes) value += fmt::format("{:02x}", byte);
    setenv("TERMINFO", value.c_str(), 1);  // NOLINT(concurrency-mt-unsafe): there is one thread so far
    return;
  }
}

}  // namespace fresco::cli
