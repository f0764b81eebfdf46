#pragma once

#include <filesystem>

#include "hub/snapshot.h"

namespace fresco::hub {

/// A snapshot without its weights and its tokenizer, in a temporary folder. Each file of weights has its true header
/// and size, and is otherwise a hole. So the code that loads a model can also judge it before it is downloaded.
class Preview {
 public:
  /// Throws an `Error` if the hub fails, and a `std::system_error` if the files cannot be written.
  Preview(Client& client, const Snapshot& snapshot);

  /// What to give `open_checkpoint`.
  [[nodiscard]] const std::filesystem::path& model() const { return model_; }
  [[nodiscard]] const std::filesystem::path& folder() const { return folder_.path; }

 private:
  struct TemporaryFolder {
    TemporaryFolder();
    TemporaryFolder(const TemporaryFolder&) = delete;
    TemporaryFolder& operator=(const TemporaryFolder&) = delete;
    ~TemporaryFolder();

    std::filesystem::path path;
  };

  TemporaryFolder folder_;
  std::filesystem::path model_;
};

}  // namespace fresco::hub
