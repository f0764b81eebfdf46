#pragma once

#include <filesystem>

#include "hub/session.h"
#include "hub/snapshot.h"

namespace fresco::hub {

/// Makes `folder` hold the snapshot, and returns the path to load.
///
/// It fetches the files that are missing, damaged or of another revision. They get their final names only once all of
/// their hashes have matched. A file that the user changed or put there is never lost. If the download is interrupted,
/// the next call resumes it.
std::filesystem::path download(Session& session, const Snapshot& snapshot, const std::filesystem::path& folder);

/// Tells the user that their version of a file stays, and how to get the hub's.
std::string changed_file_note(const std::filesystem::path& file);

}  // namespace fresco::hub
