#include "hub/transfer.h"

#include <algorithm>
#include <array>
#include <atomic>
#include <deque>
#include <fstream>
#include <future>

#include "base/error.h"
#include "base/numbers.h"
#include "hub/folder.h"
#include "hub/hash.h"

namespace fresco::hub {
namespace {

namespace fs = std::filesystem;

/// A piece is one range request. It is large enough to stay within the hub's rate limit, and small enough to fetch
/// again.
constexpr std::size_t kPieceBytes = 64U << 20U;
constexpr int kConnections = 8;
constexpr char kDone = '1';

/// A file that is being downloaded, and its marks: a second file with one byte for each piece, which is `kDone` once
/// the piece is written.
class IncomingFile {
 public:
  IncomingFile(const RemoteFile& remote, const fs::path& folder)
      : remote_(remote),
        data_(partial_path(folder, remote.name, remote.hash)),
        marks_(data_.path().string() + kMarksSuffix) {}

  /// Allocates the file, and returns the offsets of the pieces that are still missing.
  std::vector<std::size_t> prepare() {
    std::string marks;
    if (fs::file_size(data_.path()) == remote_.bytes) std::getline(std::ifstream(marks_.path()), marks);
    data_.allocate(remote_.bytes);
    marks.resize(ceil_div(remote_.bytes, kPieceBytes));
    marks_.write_at(0, marks);
    std::vector<std::size_t> missing;
    for (std::size_t piece = 0; piece < marks.size(); ++piece) {
      if (marks[piece] != kDone) missing.push_back(piece * kPieceBytes);
    }
    return missing;
  }

  [[nodiscard]] const RemoteFile& remote() const { return remote_; }
  [[nodiscard]] const Descriptor& data() const { return data_; }
  [[nodiscard]] std::size_t piece_end(std::size_t offset) const {
    return std::min(offset + kPieceBytes, remote_.bytes);
  }
  void mark(std::size_t offset) const { marks_.write_at(offset / kPieceBytes, {&kDone, 1}); }

  void verify(const Session& session) const {
    data_.flush();
    if (has_content(data_.path(), remote_.bytes, remote_.hash, [&] { session.check_stop(); })) return;
    fs::remove(marks_.path());
    fs::remove(data_.path());
    fail(ErrorKind::checkpoint, "{} came with other bytes than its hash says, and was discarded; run the command again",
         remote_.name);
  }

 private:
  const RemoteFile& remote_;
  Descriptor data_;
  Descriptor marks_;
};

struct Piece {
  const IncomingFile* file;
  std::size_t offset;
};

class Transfer {
 public:
  Transfer(Session& session, const Snapshot& snapshot)
      : session_(session), snapshot_(snapshot), done_bytes_(snapshot.bytes()) {}

  void add(const RemoteFile& remote, const fs::path& folder) {
    IncomingFile& file = files_.emplace_back(remote, folder);
    for (const std::size_t offset : file.prepare()) {
      pieces_.push_back({&file, offset});
      done_bytes_ -= file.piece_end(offset) - offset;
    }
  }

  void run() {
    in_parallel(pieces_.size(), [&](Client& client, std::size_t index) { fetch(client, pieces_[index]); });
    in_parallel(files_.size(), [&](Client& /*client*/, std::size_t index) { files_[index].verify(session_); });
    session_.report_progress(snapshot_.bytes(), snapshot_.bytes());
  }

 private:
  void fetch(Client& client, const Piece& piece) {
    const IncomingFile& file = *piece.file;
    client.get_range(snapshot_.path_of(file.remote()), file.remote().name, piece.offset, file.piece_end(piece.offset),
                     [&](std::size_t offset, std::string_view bytes) {
                       file.data().write_at(offset, bytes);
                       done_bytes_ += bytes.size();
                     });
    file.mark(piece.offset);
  }

  /// Runs `task` for each index below `count`, on a thread for each connection. After a failure, the running requests
  /// finish, no other is made, and the first failure is thrown.
  void in_parallel(std::size_t count, const std::function<void(Client&, std::size_t)>& task) {
    std::atomic<std::size_t> next = 0;
    std::stop_source failed;
    std::exception_ptr first_failure;
    const auto work = [&] {
      try {
        Client client(session_, failed.get_token());
        for (std::size_t index = next++; index < count && !failed.stop_requested(); index = next++) task(client, index);
      } catch (...) {
        if (failed.request_stop()) first_failure = std::current_exception();
      }
    };
    std::array<std::future<void>, kConnections> workers;
    for (std::future<void>& worker : workers) worker = std::async(std::launch::async, work);
    for (const std::future<void>& worker : workers) {
      while (worker.wait_for(kPollTime) == std::future_status::timeout) {
        // Progress reaches the total only once the hashes have been checked.
        const std::size_t shown_bytes = std::min(done_bytes_.load(), snapshot_.bytes() - 1);
        session_.report_progress(shown_bytes, snapshot_.bytes());
      }
    }
    if (first_failure) std::rethrow_exception(first_failure);
  }

  Session& session_;
  const Snapshot& snapshot_;
  std::deque<IncomingFile> files_;
  std::vector<Piece> pieces_;
  std::atomic<std::size_t> done_bytes_;
};

}  // namespace

void transfer(Session& session, const Snapshot& snapshot, const std::vector<RemoteFile>& files,
              const fs::path& folder) {
  std::size_t new_bytes = 0;
  for (const RemoteFile& file : files) {
    if (size_of(partial_path(folder, file.name, file.hash)) != file.bytes) new_bytes += file.bytes;
  }
  require_space(folder, new_bytes);
  fs::create_directory(folder / kPartialFolder);

  Transfer whole(session, snapshot);
  for (const RemoteFile& file : files) whole.add(file, folder);
  whole.run();
}

}  // namespace fresco::hub
