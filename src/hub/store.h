// Finds models on disk. fresco's own store holds plain files in ROOT/owner/name, and is the only place that fresco
// writes to. Other programs' stores are only read.
#pragma once

#include <cstdint>
#include <filesystem>
#include <optional>
#include <vector>

#include "hub/file_names.h"
#include "hub/name.h"

namespace fresco::hub {

struct StoredModel {
  std::string name;
  std::string place;  ///< The program whose store it is in.
  std::uintmax_t bytes = 0;
  bool whole = false;
};

struct CheckedModel {
  std::filesystem::path path;
  std::vector<std::filesystem::path> damaged;
  std::vector<std::filesystem::path> changed;  ///< Valid files whose size differs from the download's.
};

struct Removal {
  std::uintmax_t bytes = 0;
  FileNames left;  ///< What the model's folder still holds. A folder's name ends in a slash.
};

class Store {
 public:
  /// Without a `root`, it uses `FRESCO_MODELS_DIR`, or else a folder in the XDG cache.
  explicit Store(const std::optional<std::filesystem::path>& root);

  [[nodiscard]] std::filesystem::path folder_of(const ModelName& model) const {
    return root_ / model.owner / model.name;
  }

  /// Finds a complete snapshot's folder or GGUF file. It looks in ./models if the name has no owner, then in the
  /// Hugging Face cache, this store, and mlxcel's. It passes over a damaged copy if a later place has a good one.
  [[nodiscard]] std::optional<std::filesystem::path> find(const ModelName& model) const;

  /// Finds the same copy as `find`, and lists its damaged and changed files.
  [[nodiscard]] std::optional<CheckedModel> check(const ModelName& model) const;

  /// Deletes the partial files of a model that is already complete. It does nothing if the folder is locked or
  /// read-only.
  void clear_pieces(const ModelName& model) const;

  /// Lists all the models in this store, and the DiffusionGemma models in the other stores.
  [[nodiscard]] std::vector<StoredModel> list() const;

  /// Deletes the files that fresco downloaded for the model, except those that were changed since. The name is as
  /// `list` gives it. In a repository with only GGUF files, a name without a quant means all of them. It throws an
  /// `Error` if there is nothing to delete.
  [[nodiscard]] Removal remove(const ModelName& model) const;

 private:
  [[nodiscard]] std::vector<std::filesystem::path> places_of(const ModelName& model) const;
  [[noreturn]] void refuse_removal(const ModelName& model, bool is_here) const;

  std::filesystem::path root_;
};

/// Finds the model in `./models/name`. That path has no owner, so the model's owner is ignored.
std::optional<std::filesystem::path> find_in_current_folder(const ModelName& model);

}  // namespace fresco::hub
