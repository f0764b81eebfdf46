#pragma once

#include <filesystem>
#include <optional>
#include <string>
#include <vector>

#include "hub/folder.h"
#include "hub/record.h"

namespace fresco::hub {

/// One model of a repository: a GGUF file, the safetensors snapshot, or a LoRA adapter.
struct Variant {
  std::string quant;           ///< The quant that selects it. It is empty for the snapshot.
  std::filesystem::path path;  ///< The file or the folder to load.
  FileNames files;             ///< The files that it needs, some of which may be missing.
  std::vector<PartialFile> partial_files;
  /// Whether it is complete: no file is missing or empty, and none that fresco downloaded has been truncated.
  bool whole = false;
};

/// The models in one repository's folder, whether they are complete or not.
class Contents {
 public:
  Contents(std::filesystem::path folder, const ModelName& model, Record record);

  /// For callers that change nothing. It treats a damaged record as an empty one.
  static Contents read(const std::filesystem::path& folder, const ModelName& model);

  [[nodiscard]] const std::filesystem::path& folder() const { return folder_; }
  [[nodiscard]] const Record& record() const { return record_; }
  [[nodiscard]] const std::optional<Variant>& snapshot() const { return snapshot_; }
  [[nodiscard]] const std::vector<Variant>& ggufs() const { return ggufs_; }
  [[nodiscard]] const std::optional<Variant>& adapter() const { return adapter_; }

  /// The GGUF file that `quant` names, even if it is incomplete.
  [[nodiscard]] std::optional<Variant> gguf(const std::string& quant) const;

  /// The complete model that `quant` names. An empty `quant` names the snapshot, or a GGUF file if there is no
  /// snapshot.
  [[nodiscard]] std::optional<Variant> find_whole(const std::string& quant) const;

  /// The variant's files that are not valid in their format. It parses JSON files, and the headers of weight files.
  [[nodiscard]] FileNames damaged_files(const Variant& variant) const;

  /// The variant's files whose size is no longer the one that was downloaded.
  [[nodiscard]] FileNames resized_files(const Variant& variant) const;

 private:
  [[nodiscard]] Variant read_gguf(const std::string& file, const FileNames& all) const;
  [[nodiscard]] std::optional<Variant> read_snapshot(const FileNames& ggufs) const;
  [[nodiscard]] std::optional<Variant> read_adapter() const;
  [[nodiscard]] bool is_in_place(const std::string& file) const;
  [[nodiscard]] std::optional<Variant> choose(const std::string& quant, bool only_whole) const;

  std::filesystem::path folder_;
  Record record_;
  std::vector<PartialFile> partial_files_;
  std::optional<Variant> snapshot_;
  std::optional<Variant> adapter_;
  std::vector<Variant> ggufs_;
};

}  // namespace fresco::hub
