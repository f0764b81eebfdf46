// Where models lie. fresco's store holds plain files in ROOT/owner/name, and is the only place that it writes.
#pragma once

#include <cstdint>
#include <filesystem>
#include <vector>

#include "base/descriptor.h"
#include "hub/name.h"

namespace fresco::hub {

/// Within a model's folder, what has not been checked yet.
inline constexpr const char* kPartialFolder = ".partial";

struct StoredModel {
  std::string name;
  std::string place;  ///< Whose store it is in.
  std::filesystem::path path;
  std::uintmax_t bytes = 0;
  bool whole = false;
};

class Store {
 public:
  /// Unset: `FRESCO_MODELS_DIR`, or else in the XDG cache.
  explicit Store(const std::optional<std::filesystem::path>& root);

  [[nodiscard]] std::filesystem::path folder_of(const ModelName& model) const {
    return root_ / model.owner / model.name;
  }

  /// A whole snapshot's folder or GGUF file: in ./models, the Hugging Face cache, this store, or mlxcel's.
  [[nodiscard]] std::optional<std::filesystem::path> find(const ModelName& model) const;

  /// All that this store has, and the DiffusionGemma models of the others.
  [[nodiscard]] std::vector<StoredModel> list() const;

  /// Returns the bytes freed. Throws an `Error` unless this store has the model.
  [[nodiscard]] std::uintmax_t remove(const ModelName& model) const;

 private:
  std::filesystem::path root_;
};

/// Keeps other processes from changing a model's folder. Without `wait`, nothing if one is doing so.
std::optional<Descriptor> lock_folder(const std::filesystem::path& folder, bool wait);

/// Which of these GGUF files is meant: that of `quant`; without one the only file, or else Q4_K_M.
std::optional<std::string> choose_gguf(const std::vector<std::string>& files, const std::string& quant);

}  // namespace fresco::hub
