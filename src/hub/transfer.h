#pragma once

#include <filesystem>
#include <vector>

#include "hub/session.h"
#include "hub/snapshot.h"

namespace fresco::hub {

/// Brings `files` of the snapshot to their `partial_path` in `folder`, in pieces over several connections, and checks
/// their hashes. Whatever stops it, the next call goes on from the last whole piece. The caller holds the lock.
void transfer(Session& session, const Snapshot& snapshot, const std::vector<RemoteFile>& files,
              const std::filesystem::path& folder);

}  // namespace fresco::hub
