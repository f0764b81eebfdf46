#include "cli/outputs.h"

#include <fmt/format.h>
#include <unistd.h>

#include <cerrno>
#include <cstdio>
#include <cstdlib>
#include <system_error>

#include "base/handle.h"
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
  for (const std::string& file : hub::adapter_files()) inputs.push_back(model / file);
  for (const fs::path& input : inputs) {
    if (!fs::equivalent(output, input, error)) continue;
    throw UsageError(
        fmt::format("{} {} would overwrite the input {}; name another file", flag, output.string(), input.string()));
  }
}

void replace_file(const fs::path& path, std::string_view bytes) {
  std::string draft = path.string() + ".XXXXXX";
  const int descriptor = mkstemp(draft.data());
  const Handle<std::FILE*, std::fclose> file(descriptor < 0 ? nullptr : fdopen(descriptor, "wb"));
  const bool is_written = file && std::fwrite(bytes.data(), 1, bytes.size(), file.get()) == bytes.size() &&
                          std::fflush(file.get()) == 0 && fsync(descriptor) == 0;
  if (is_written && std::rename(draft.c_str(), path.c_str()) == 0) return;
  const std::string cause = std::system_category().message(errno);
  if (descriptor >= 0) std::remove(draft.c_str());
  throw std::runtime_error(fmt::format("cannot write {}: {}; name another file", path.string(), cause));
}

}  // namespace fresco::cli
