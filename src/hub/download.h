#pragma once

#include <filesystem>
#include <functional>

#include "hub/snapshot.h"

namespace fresco::hub {

struct DownloadListener {
  std::function<void()> on_wait;  ///< Another process is downloading the same model.
  std::function<void(std::size_t done_bytes, std::size_t total_bytes)>
      on_progress;  ///< On the calling thread. It may throw.
};

/// Fetches the snapshot into `folder`, in pieces over several connections, and returns what to load. A file gets its
/// name only once all files' hashes have matched. Whatever stops it, the next call goes on from there.
std::filesystem::path download(const Snapshot& snapshot, const std::filesystem::path& folder,
                               const DownloadListener& listener);

}  // namespace fresco::hub
