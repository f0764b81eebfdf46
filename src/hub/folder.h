// One model's folder, in any store. Beside the hub's files, a folder that fresco downloaded into holds:
//
//   .lock                       locked by the process that changes the folder
//   .downloads.json             the record of what fresco put here
//   .partial/NAME.HASH          a file that is being downloaded
//   .partial/NAME.HASH.pieces   one byte for each of its pieces, which marks the piece as finished
#pragma once

#include <cstdint>
#include <filesystem>
#include <optional>
#include <vector>

#include "base/descriptor.h"
#include "hub/file_names.h"

namespace fresco::hub {

inline constexpr const char* kLockFile = ".lock";
inline constexpr const char* kRecordFile = ".downloads.json";
inline constexpr const char* kPartialFolder = ".partial";
inline constexpr const char* kMarksSuffix = ".pieces";

/// The names in a folder, sorted. The list is empty if the folder cannot be read.
FileNames names_in(const std::filesystem::path& folder);

/// The size of a file, following links. It is 0 for anything else.
std::uintmax_t size_of(const std::filesystem::path& file);

/// Whether anything has this name, even a dangling link.
bool is_taken(const std::filesystem::path& path);

/// Whether it is a regular file, and not a link to one.
bool is_plain_file(const std::filesystem::path& path);

/// Removes a folder if it is empty. It never removes a link.
void remove_if_empty(const std::filesystem::path& folder);

/// The files of a safetensors snapshot that are in the folder: the side files and the shards.
FileNames snapshot_files(const std::filesystem::path& folder);

/// Whether all the files that a safetensors snapshot needs are present and not empty.
bool has_snapshot(const std::filesystem::path& folder);

/// A file in `.partial`: the data of an unfinished download, or the marks of its finished pieces.
struct PartialFile {
  std::filesystem::path path;
  std::string name;  ///< The name that the finished file will have.
  std::string hash;
};

/// Where a file is downloaded to. The hash is part of the name, so that the pieces of two revisions never mix.
std::filesystem::path partial_path(const std::filesystem::path& folder, const std::string& name,
                                   const std::string& hash);

std::vector<PartialFile> partial_files(const std::filesystem::path& folder);

/// Locks a model's folder against changes by other processes, and creates the folder if it is missing. It gives nothing
/// if another process holds the lock.
std::optional<Descriptor> try_lock(const std::filesystem::path& folder);

}  // namespace fresco::hub
