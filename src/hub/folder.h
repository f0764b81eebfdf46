// One model's folder, in any store. Beside the hub's files, a folder that fresco downloaded into holds:
//
//   .lock                       locked by the process that changes the folder
//   .downloads.json             the record of what fresco put here
//   .partial/NAME.HASH          a file on its way
//   .partial/NAME.HASH.pieces   one byte for each of its pieces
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

/// In order. None if the folder cannot be read.
FileNames names_in(const std::filesystem::path& folder);

/// 0 unless it is a file, or a link to one.
std::uintmax_t size_of(const std::filesystem::path& file);

/// Whether anything has this name, if only a link that leads nowhere.
bool is_taken(const std::filesystem::path& path);

/// A file, and no link to one.
bool is_plain_file(const std::filesystem::path& path);

/// Leaves a link alone.
void remove_if_empty(const std::filesystem::path& folder);

/// The files of a safetensors snapshot that are in the folder: the side files and the shards.
FileNames snapshot_files(const std::filesystem::path& folder);

/// Whether none of the files that loading a safetensors snapshot needs is missing or empty.
bool has_snapshot(const std::filesystem::path& folder);

/// The data or the marks of a file on its way.
struct PartialFile {
  std::filesystem::path path;
  std::string name;  ///< That the file will have.
  std::string hash;
};

/// The hash is in the name, so that the pieces of two revisions never mix.
std::filesystem::path partial_path(const std::filesystem::path& folder, const std::string& name,
                                   const std::string& hash);

std::vector<PartialFile> partial_files(const std::filesystem::path& folder);

/// Keeps other processes from changing a model's folder, which it makes if need be. Nothing if one is doing so.
std::optional<Descriptor> try_lock(const std::filesystem::path& folder);

}  // namespace fresco::hub
