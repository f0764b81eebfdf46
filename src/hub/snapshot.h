#pragma once

#include <vector>

#include "hub/client.h"
#include "hub/name.h"

namespace fresco::hub {

struct RemoteFile {
  std::string name;
  std::size_t bytes = 0;
  std::string hash;  ///< SHA-256; for a small file that git itself holds, its blob's SHA-1.
};

/// The files of one revision that running the model needs.
struct Snapshot {
  ModelName model;
  std::string revision;
  std::vector<RemoteFile> files;  ///< `config.json`, if it is among them, is the last.

  [[nodiscard]] std::size_t bytes() const;
  [[nodiscard]] bool is_gguf() const { return quant_of(files.front().name).has_value(); }
  [[nodiscard]] std::string path_of(const RemoteFile& file) const;
};

/// Asks the hub what the main branch holds now.
Snapshot look_up(Client& client, const ModelName& model);

}  // namespace fresco::hub
