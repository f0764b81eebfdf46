#include "cli/outputs.h"

#include <fmt/format.h>

#include "cli/commands.h"
#include "hub/folder.h"

namespace fresco::cli {

namespace fs = std::filesystem;

void refuse_overwriting(std::string_view flag, const fs::path& output, const fs::path& model,
                        std::vector<fs::path> inputs) {
  std::error_code error;
  if (!fs::is_regular_file(output, error)) return;  // a terminal or a pipe loses nothing

  inputs.emplace_back("/dev/stdin");
  inputs.push_back(model);
  for (const std::string& file : hub::snapshot_files(model)) inputs.push_back(model / file);
  for (const fs::path& input : inputs) {
    if (!fs::equivalent(output, input, error)) continue;
    throw UsageError(
        fmt::format("{} {} would overwrite the input {}; name another file", flag, output.string(), input.string()));
  }
}

}  // namespace fresco::cli
