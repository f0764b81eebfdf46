#include "checkpoint/output_folder.h"

#include <unistd.h>

#include <algorithm>
#include <vector>

#include "base/error.h"

namespace fresco {
namespace {

namespace fs = std::filesystem;

constexpr int kMaxLinks = 40;  // as in Linux

/// Follows every symbolic link in the path, even a link to a folder that does not exist yet.
fs::path resolve(const fs::path& folder, int links_left = kMaxLinks) {
  std::error_code error;
  fs::path path = fs::weakly_canonical(fs::current_path() / folder, error);
  if (error) fail(ErrorKind::checkpoint, "cannot make {}: {}; name another folder", folder.string(), error.message());
  if (!path.has_filename()) path = path.parent_path();

  // Any link that is still in the path is dangling.
  fs::path start;
  for (const fs::path& part : path) {
    start /= part;
    if (!fs::is_symlink(start, error)) continue;
    if (links_left == 0)
      fail(ErrorKind::checkpoint, "cannot make {}: its links form a loop; name another folder", start.string());
    return resolve(start.parent_path() / fs::read_symlink(start) / path.lexically_relative(start), links_left - 1);
  }
  return path;
}

/// `draft` does not count, and neither does `lost+found`, which the root of a new file system has.
void require_empty(const fs::path& folder, const fs::path& draft) {
  if (!fs::exists(folder)) return;
  if (!fs::is_directory(folder)) {
    fail(ErrorKind::invalid, "{} already exists; name a new or empty folder", folder.string());
  }
  for (const fs::directory_entry& each : fs::directory_iterator(folder)) {
    const fs::path& entry = each.path();
    if (entry == draft || entry.filename() == "lost+found") continue;
    fail(ErrorKind::invalid, "{} already exists and holds {}; name a new or empty folder", folder.string(),
         entry.filename().string());
  }
}

}  // namespace

// A folder that exists is filled and not replaced: it may be a mount point, or lie where the user cannot write.
OutputFolder::OutputFolder(const fs::path& folder) : target_(resolve(folder)) {
  require_empty(target_, {});
  const fs::path stem = fs::exists(target_) ? target_ / "fresco" : target_;
  draft_ = fmt::format("{}.partial-{}", stem.string(), getpid());
  if (std::error_code error; !fs::create_directories(draft_, error)) {
    fail(ErrorKind::checkpoint, "cannot make {}: {}; name another folder", draft_.string(),
         error ? error.message() : "it exists");
  }
}

OutputFolder::~OutputFolder() {
  std::error_code ignored;
  fs::remove_all(draft_, ignored);
}

void OutputFolder::publish() {
  require_empty(target_, draft_);
  if (!fs::exists(target_)) {
    fs::rename(draft_, target_);
    return;
  }
  // config.json is moved last, so that the folder does not look like a checkpoint until it is complete.
  std::vector<fs::path> files(fs::directory_iterator(draft_), fs::directory_iterator{});
  std::ranges::partition(files, [](const fs::path& file) { return file.filename() != "config.json"; });
  for (const fs::path& file : files) fs::rename(file, target_ / file.filename());
}

}  // namespace fresco
