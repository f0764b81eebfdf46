#pragma once

#include <filesystem>
#include <vector>

#include "hub/session.h"
#include "hub/snapshot.h"

namespace fresco::hub {

/// Downloads `files` of the snapshot to their `partial_path` in `folder`, in pieces over several connections, and
/// checks their hashes. After an interruption, the next call fetches only the unfinished pieces. The caller must hold
/// the lock.
void transfer(Session& session, const Snapshot& snapshot, const std::vector<RemoteFile>& files,
              const std::filesystem::path& folder);

}  // namespace fresco::hub
