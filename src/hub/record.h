// The record of the files that fresco downloaded into a model's folder. fresco deletes and overwrites no other file.
#pragma once

#include <cstdint>
#include <filesystem>
#include <functional>
#include <map>
#include <string>

#include "hub/name.h"

namespace fresco::hub {

struct RecordedFile {
  std::uintmax_t bytes = 0;
  std::int64_t modified_seconds = 0;  ///< Unix time.
  std::string hash;                   ///< Empty if the entry was inferred, in a folder of the first format.
  std::string quant;                  ///< For a GGUF file, the shortest quant that selected it in its repository.

  /// The size and the time that the file has now.
  static RecordedFile of(const std::filesystem::path& file);

  /// Whether the file is as it was downloaded. It hashes the file only if the size is the same and the time is not.
  [[nodiscard]] bool matches(const std::filesystem::path& file, const std::function<void()>& check_stop = [] {}) const;

  /// Whether the file is a truncated remnant of the download: it is empty, or holds weights and is too short to be
  /// read.
  [[nodiscard]] bool was_cut(const std::filesystem::path& file) const;
};

/// By file name.
using Record = std::map<std::string, RecordedFile>;

/// Reads the record, which is empty for a folder that fresco did not download into. A folder of the store's first
/// format has a lock file and no record, so there the record is inferred from the files. It throws an `Error` if the
/// record is damaged, or of a later format.
Record read_record(const std::filesystem::path& folder, const ModelName& model);

/// Replaces the record atomically. If nothing of fresco's is left, it removes the record and the lock file instead, and
/// then the model's folder and its owner's folder if they are empty. The caller must hold the lock.
void write_record(const std::filesystem::path& folder, const Record& record);

}  // namespace fresco::hub
