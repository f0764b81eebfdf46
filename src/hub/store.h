// Where models lie. fresco's store holds plain files in ROOT/owner/name, and is the only place that it writes.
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
  std::string place;  ///< Whose store it is in.
  std::uintmax_t bytes = 0;
  bool whole = false;
};

struct CheckedModel {
  std::filesystem::path path;
  std::vector<std::filesystem::path> damaged;
  std::vector<std::filesystem::path> changed;  ///< Sound files, of another size than was downloaded.
};

struct Removal {
  std::uintmax_t bytes = 0;
  FileNames left;  ///< What the model's folder still holds. A folder's name ends in a slash.
};

class Store {
 public:
  /// Unset: `FRESCO_MODELS_DIR`, or else in the XDG cache.
  explicit Store(const std::optional<std::filesystem::path>& root);

  [[nodiscard]] std::filesystem::path folder_of(const ModelName& model) const {
    return root_ / model.owner / model.name;
  }

  /// A whole snapshot's folder or GGUF file: in ./models if the name is bare, the Hugging Face cache, this store, or
  /// mlxcel's. A damaged copy gives way to a sound one in a later place.
  [[nodiscard]] std::optional<std::filesystem::path> find(const ModelName& model) const;

  /// The same copy, with what is wrong with it.
  [[nodiscard]] std::optional<CheckedModel> check(const ModelName& model) const;

  /// Deletes the pieces of unfinished downloads of a model that is whole, unless the store is in use or read-only.
  void clear_pieces(const ModelName& model) const;

  /// All that this store has, and the DiffusionGemma models of the others.
  [[nodiscard]] std::vector<StoredModel> list() const;

  /// Deletes what fresco downloaded of the model that `list` calls so, but no file that was changed since. Where the
  /// repository has only GGUF files, no quant means them all. Throws an `Error` if there is nothing to delete.
  [[nodiscard]] Removal remove(const ModelName& model) const;

 private:
  [[nodiscard]] std::vector<std::filesystem::path> places_of(const ModelName& model) const;
  [[noreturn]] void refuse_removal(const ModelName& model, bool is_here) const;

  std::filesystem::path root_;
};

/// The model in `./models/name`, a folder that does not say whose it is.
std::optional<std::filesystem::path> find_in_current_folder(const ModelName& model);

}  // namespace fresco::hub
