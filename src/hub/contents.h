#pragma once

#include <filesystem>
#include <optional>
#include <string>
#include <vector>

#include "hub/folder.h"
#include "hub/record.h"

namespace fresco::hub {

/// One model of a repository: a GGUF file, or the safetensors snapshot.
struct Variant {
  std::string quant;           ///< That chooses it. Empty for the snapshot.
  std::filesystem::path path;  ///< To load.
  FileNames files;             ///< Some may be missing.
  std::vector<PartialFile> partial_files;
  bool whole = false;  ///< No file is missing or empty, and none that fresco downloaded was cut.
};

/// The models in one repository's folder, whole or not.
class Contents {
 public:
  Contents(std::filesystem::path folder, const ModelName& model, Record record);

  /// For reading only, where a damaged record counts as none.
  static Contents read(const std::filesystem::path& folder, const ModelName& model);

  [[nodiscard]] const std::filesystem::path& folder() const { return folder_; }
  [[nodiscard]] const Record& record() const { return record_; }
  [[nodiscard]] const std::optional<Variant>& snapshot() const { return snapshot_; }
  [[nodiscard]] const std::vector<Variant>& ggufs() const { return ggufs_; }

  /// The GGUF file that `quant` names, whole or not.
  [[nodiscard]] std::optional<Variant> gguf(const std::string& quant) const;

  /// The whole model that `quant` names. No `quant` names the snapshot, or if there is none, a GGUF file.
  [[nodiscard]] std::optional<Variant> find_whole(const std::string& quant) const;

  /// Of the variant's files, by their formats. It parses the JSON and the headers.
  [[nodiscard]] FileNames damaged_files(const Variant& variant) const;

  /// Those whose size is no longer the one that was downloaded.
  [[nodiscard]] FileNames resized_files(const Variant& variant) const;

 private:
  [[nodiscard]] Variant read_gguf(const std::string& file, const FileNames& all) const;
  [[nodiscard]] std::optional<Variant> read_snapshot(const FileNames& ggufs) const;
  [[nodiscard]] bool is_in_place(const std::string& file) const;
  [[nodiscard]] std::optional<Variant> choose(const std::string& quant, bool only_whole) const;

  std::filesystem::path folder_;
  Record record_;
  std::vector<PartialFile> partial_files_;
  std::optional<Variant> snapshot_;
  std::vector<Variant> ggufs_;
};

}  // namespace fresco::hub
