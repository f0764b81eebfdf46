#pragma once

#include <vector>

#include "hub/client.h"
#include "hub/name.h"

namespace fresco::hub {

struct RemoteFile {
  std::string name;
  std::size_t bytes = 0;
  std::string hash;   ///< SHA-256; for a small file that git itself holds, its blob's SHA-1.
  std::string quant;  ///< Of a GGUF model: the shortest that chooses it in its repository.
};

/// One model of one revision.
struct Snapshot {
  ModelName model;
  std::string revision;
  std::vector<RemoteFile> files;      ///< That running the model needs. `config.json`, if it is one, is the last.
  std::vector<RemoteFile> all_files;  ///< Of the revision.

  [[nodiscard]] std::size_t bytes() const;
  [[nodiscard]] bool is_gguf() const;
  [[nodiscard]] std::string path_of(const RemoteFile& file) const;
};

/// Asks the hub what the main branch holds now.
Snapshot look_up(Client& client, const ModelName& model);

}  // namespace fresco::hub
