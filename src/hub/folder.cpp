#include "hub/folder.h"

#include <sys/file.h>
#include <sys/stat.h>

#include <algorithm>
#include <cerrno>
#include <regex>
#include <set>

#include "base/error.h"
#include "base/json.h"

namespace fresco::hub {
namespace {

namespace fs = std::filesystem;

/// The shards that the index names, or `model.safetensors` if there is no index. It gives nothing if the index cannot
/// be read.
std::optional<std::set<std::string>> needed_shards(const fs::path& folder) try {
  const fs::path index = folder / "model.safetensors.index.json";
  if (size_of(index) == 0) return std::set<std::string>{"model.safetensors"};
  std::set<std::string> shards;
  for (const auto& [tensor, shard] : Field::read(index)["weight_map"].members()) shards.insert(shard.text());
  return shards;
} catch (const Error&) {
  return {};
}

bool was_deleted(const Descriptor& file) {
  struct stat status{};
  return fstat(file.number(), &status) == 0 && status.st_nlink == 0;
}

}  // namespace

FileNames names_in(const fs::path& folder) {
  std::error_code error;
  FileNames names;
  for (const fs::directory_entry& entry : fs::directory_iterator(folder, error)) {
    names.push_back(entry.path().filename());
  }
  std::ranges::sort(names);
  return names;
}

std::uintmax_t size_of(const fs::path& file) {
  std::error_code error;
  const std::uintmax_t bytes = fs::file_size(file, error);
  return error ? 0 : bytes;
}

bool is_taken(const fs::path& path) {
  std::error_code error;
  return fs::exists(fs::symlink_status(path, error));
}

bool is_plain_file(const fs::path& path) {
  std::error_code error;
  return fs::is_regular_file(fs::symlink_status(path, error));
}

void remove_if_empty(const fs::path& folder) {
  std::error_code not_empty;
  if (fs::is_directory(fs::symlink_status(folder, not_empty))) fs::remove(folder, not_empty);
}

FileNames snapshot_files(const fs::path& folder) {
  static const std::regex usual_shard(R"(model(-\d+-of-\d+)?\.safetensors)");
  const std::set<std::string> shards = needed_shards(folder).value_or(std::set<std::string>());
  FileNames files = names_in(folder);
  std::erase_if(files, [&](const std::string& file) {
    return !is_side_file(file) && !shards.contains(file) && !std::regex_match(file, usual_shard);
  });
  return files;
}

bool has_snapshot(const fs::path& folder) {
  const auto is_there = [&](const std::string& file) { return size_of(folder / file) > 0; };
  if (!is_there("config.json") || !is_there("tokenizer.json")) return false;
  const auto shards = needed_shards(folder);
  return shards && std::ranges::all_of(*shards, is_there);
}

fs::path partial_path(const fs::path& folder, const std::string& name, const std::string& hash) {
  return folder / kPartialFolder / (name + "." + hash);
}

std::vector<PartialFile> partial_files(const fs::path& folder) {
  static const std::regex partial_name(R"((.+)\.([0-9a-f]{40}|[0-9a-f]{64})(\.pieces)?)");
  const fs::path partial = folder / kPartialFolder;
  std::vector<PartialFile> files;
  if (std::error_code error; fs::is_symlink(partial, error)) return files;
  for (const std::string& name : names_in(partial)) {
    if (std::smatch match; std::regex_match(name, match, partial_name)) {
      files.push_back({.path = partial / name, .name = match.str(1), .hash = match.str(2)});
    }
  }
  return files;
}

std::optional<Descriptor> try_lock(const fs::path& folder) {
  if (std::error_code error; !fs::create_directories(folder, error) && error) {
    fail(ErrorKind::checkpoint, "cannot make {}: {}; choose another folder for the store", folder.string(),
         error.message());
  }
  // A lock file without a record would mark the folder as one of the store's first format, so an empty record is
  // created first.
  if (!is_taken(folder / kLockFile)) {
    const Descriptor empty_record(folder / kRecordFile);
  }

  Descriptor lock(folder / kLockFile);
  if (flock(lock.number(), LOCK_EX | LOCK_NB) != 0 && errno == EWOULDBLOCK) return {};
  if (was_deleted(lock)) return {};  // its last holder removed the model
  return lock;
}

}  // namespace fresco::hub
