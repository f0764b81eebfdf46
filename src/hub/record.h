// What fresco downloaded into a model's folder. It deletes and overwrites nothing else.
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
  std::int64_t modified_seconds = 0;  ///< Since 1970.
  std::string hash;                   ///< Empty if the file was downloaded before there was a record.
  std::string quant;                  ///< Of a GGUF file: the shortest that chose it in its repository.

  /// The size and the time that the file has now.
  static RecordedFile of(const std::filesystem::path& file);

  /// Whether the file is as it was downloaded. It is read only if its size is the same and its time is not.
  [[nodiscard]] bool matches(const std::filesystem::path& file, const std::function<void()>& check_stop = [] {}) const;

  /// Whether the file is a useless remnant of the download: empty, or weights that are too short to be read.
  [[nodiscard]] bool was_cut(const std::filesystem::path& file) const;
};

/// By file name.
using Record = std::map<std::string, RecordedFile>;

/// Empty for a folder that fresco did not download into. The store's first format has a lock file and no record; there
/// the files of a snapshot count as downloaded. Throws an `Error` if the record is damaged, or of a later format.
Record read_record(const std::filesystem::path& folder, const ModelName& model);

/// Replaces the record in one step. Once nothing of fresco's is left, it removes the record and the lock file instead,
/// and then the folder and its owner's if they are empty. The caller holds the lock.
void write_record(const std::filesystem::path& folder, const Record& record);

}  // namespace fresco::hub
