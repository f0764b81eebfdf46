#pragma once

#include <vector>

#include "hub/client.h"
#include "hub/name.h"

namespace fresco::hub {

struct RemoteFile {
  std::string name;
  std::size_t bytes = 0;
  std::string hash;   ///< As `has_content` takes it.
  std::string quant;  ///< For a GGUF model, the shortest quant that selects it in its repository.
};

/// The files of one model, at one revision of its repository.
struct Snapshot {
  ModelName model;
  std::string revision;
  /// The files that the model needs. If `config.json` is among them, it is the last.
  std::vector<RemoteFile> files;
  std::vector<RemoteFile> all_files;  ///< All the files of the revision.

  [[nodiscard]] std::size_t bytes() const;
  [[nodiscard]] bool is_gguf() const;
  [[nodiscard]] bool is_adapter() const;
  [[nodiscard]] bool is_safetensors_model() const { return !is_gguf() && !is_adapter(); }
  [[nodiscard]] std::string path_of(const RemoteFile& file) const;
};

/// Asks the hub what the main branch holds now.
Snapshot look_up(Client& client, const ModelName& model);

}  // namespace fresco::hub
