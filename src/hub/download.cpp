#include "hub/download.h"

#include <fmt/ranges.h>
#include <openssl/evp.h>

#include <algorithm>
#include <array>
#include <atomic>
#include <deque>
#include <fstream>
#include <future>

#include "base/error.h"
#include "base/numbers.h"
#include "hub/store.h"

namespace fresco::hub {
namespace {

namespace fs = std::filesystem;

/// Large enough for the hub's limit on requests, and little to lose.
constexpr std::size_t kPieceBytes = 64U << 20U;
constexpr int kConnections = 8;
constexpr std::chrono::milliseconds kProgressPoll{100};
constexpr char kDone = '1';

bool has_hash(const fs::path& path, const RemoteFile& file) {
  const bool is_blob = file.hash.size() == 40;
  const Handle<EVP_MD_CTX*, EVP_MD_CTX_free> context(EVP_MD_CTX_new());
  EVP_DigestInit(context.get(), is_blob ? EVP_sha1() : EVP_sha256());
  std::string bytes = is_blob ? fmt::format("blob {}", file.bytes) + '\0' : "";
  EVP_DigestUpdate(context.get(), bytes.data(), bytes.size());
  bytes.resize(1U << 20U);
  for (std::ifstream in(path, std::ios::binary); in.read(bytes.data(), std::ssize(bytes)).gcount() > 0;) {
    EVP_DigestUpdate(context.get(), bytes.data(), in.gcount());
  }
  std::array<unsigned char, EVP_MAX_MD_SIZE> digest{};
  unsigned size = 0;
  EVP_DigestFinal(context.get(), digest.data(), &size);
  return fmt::format("{:02x}", fmt::join(digest.begin(), digest.begin() + size, "")) == file.hash;
}

/// A file on its way, and beside it one byte for each piece. Their names hold the hash, so that the pieces of two
/// revisions never mix.
class PartialFile {
 public:
  PartialFile(const RemoteFile& remote, const fs::path& folder)
      : remote_(remote), data_(place(remote, folder)), marks_(data_.path().string() + ".pieces") {}

  static fs::path place(const RemoteFile& remote, const fs::path& folder) {
    return folder / kPartialFolder / (remote.name + "." + remote.hash);
  }

  /// The offsets of the pieces that are still to come.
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

  void verify() const {
    data_.flush();
    if (has_hash(data_.path(), remote_)) return;
    fs::remove(marks_.path());
    fs::remove(data_.path());
    fail(ErrorKind::checkpoint, "{} came with other bytes than its hash says, and was discarded; run the command again",
         remote_.name);
  }

  void publish(const fs::path& folder) const {
    fs::rename(data_.path(), folder / remote_.name);
    fs::remove(marks_.path());
  }

 private:
  const RemoteFile& remote_;
  Descriptor data_;
  Descriptor marks_;
};

struct Piece {
  const PartialFile* file;
  std::size_t offset;
};

class Download {
 public:
  Download(const Snapshot& snapshot, const fs::path& folder, const DownloadListener& listener)
      : snapshot_(snapshot), folder_(folder), listener_(listener), done_bytes_(snapshot.bytes()) {}

  void run() {
    prepare();
    in_parallel(pieces_.size(), [&](Client& client, std::size_t index) { fetch(client, pieces_[index]); });
    in_parallel(files_.size(), [&](Client& /*client*/, std::size_t index) { files_[index].verify(); });
    // Without config.json a folder is no snapshot, so it goes first and comes last.
    if (!snapshot_.is_gguf() && !files_.empty()) fs::remove(folder_ / "config.json");
    for (const PartialFile& file : files_) file.publish(folder_);
    std::error_code still_in_use;
    fs::remove(folder_ / kPartialFolder, still_in_use);
    listener_.on_progress(snapshot_.bytes(), snapshot_.bytes());
  }

 private:
  void prepare() {
    std::vector<const RemoteFile*> wanted;
    std::size_t new_bytes = 0;
    for (const RemoteFile& file : snapshot_.files) {
      const bool must_follow = !wanted.empty() && file.name == "config.json";
      if (!must_follow && fs::exists(folder_ / file.name) && has_hash(folder_ / file.name, file)) continue;
      wanted.push_back(&file);
      std::error_code absent;
      new_bytes += fs::file_size(PartialFile::place(file, folder_), absent) == file.bytes ? 0 : file.bytes;
    }
    require_space(folder_, new_bytes);
    for (const RemoteFile* remote : wanted) {
      PartialFile& file = files_.emplace_back(*remote, folder_);
      for (const std::size_t offset : file.prepare()) {
        pieces_.push_back({&file, offset});
        done_bytes_ -= file.piece_end(offset) - offset;
      }
    }
  }

  void fetch(Client& client, const Piece& piece) {
    const PartialFile& file = *piece.file;
    client.get_range(snapshot_.path_of(file.remote()), file.remote().name, piece.offset, file.piece_end(piece.offset),
                     [&](std::size_t offset, std::string_view bytes) {
                       file.data().write_at(offset, bytes);
                       done_bytes_ += bytes.size();
                     });
    file.mark(piece.offset);
  }

  /// After a failure, the tasks that have begun are finished and no other is.
  void in_parallel(std::size_t count, const std::function<void(Client&, std::size_t)>& task) {
    std::atomic<std::size_t> next = 0;
    const auto work = [&] {
      try {
        Client client;
        for (std::size_t index = next++; index < count; index = next++) task(client, index);
      } catch (...) {
        next = count;
        throw;
      }
    };
    std::array<std::future<void>, kConnections> workers;
    for (std::future<void>& worker : workers) worker = std::async(std::launch::async, work);
    try {
      for (std::future<void>& worker : workers) {
        while (worker.wait_for(kProgressPoll) == std::future_status::timeout) {
          listener_.on_progress(std::min(done_bytes_.load(), snapshot_.bytes() - 1), snapshot_.bytes());
        }
        worker.get();
      }
    } catch (...) {
      next = count;
      throw;
    }
  }

  const Snapshot& snapshot_;
  const fs::path& folder_;
  const DownloadListener& listener_;
  std::deque<PartialFile> files_;
  std::vector<Piece> pieces_;
  std::atomic<std::size_t> done_bytes_;
};

}  // namespace

fs::path download(const Snapshot& snapshot, const fs::path& folder, const DownloadListener& listener) {
  const auto make_folder = [](const fs::path& path) {
    if (std::error_code error; !fs::create_directories(path, error) && error) {
      fail(ErrorKind::checkpoint, "cannot make {}: {}; give --models-dir another folder", path.string(),
           error.message());
    }
  };
  make_folder(folder);
  if (!lock_folder(folder, false)) listener.on_wait();
  const std::optional<Descriptor> lock = lock_folder(folder, true);
  make_folder(folder / kPartialFolder);
  Download(snapshot, folder, listener).run();
  return snapshot.is_gguf() ? folder / snapshot.files.front().name : folder;
}

}  // namespace fresco::hub
