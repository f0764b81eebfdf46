#pragma once

#include <filesystem>

namespace fresco {

/// A folder into which a checkpoint is saved, whole or not at all. Until `publish`, the files go into a draft folder,
/// which the destructor removes.
class OutputFolder {
 public:
  /// Makes the draft. Throws an `Error` unless `folder` is new or empty. It may be a link, or a mount point.
  explicit OutputFolder(const std::filesystem::path& folder);
  OutputFolder(const OutputFolder&) = delete;
  OutputFolder& operator=(const OutputFolder&) = delete;
  ~OutputFolder();

  [[nodiscard]] const std::filesystem::path& draft() const { return draft_; }

  void publish();

 private:
  std::filesystem::path target_;
  std::filesystem::path draft_;
};

}  // namespace fresco
