#include "hub/preview.h"

#include <unistd.h>

#include <cstdlib>
#include <cstring>
#include <fstream>

#include "checkpoint/gguf.h"
#include "hub/file_names.h"

namespace fresco::hub {
namespace {

namespace fs = std::filesystem;

/// Published headers have up to 16 MB. A longer one is left out, and the preview then looks damaged.
constexpr std::size_t kMaxHeaderBytes = 64U << 20U;

/// One file of the preview.
class SparseCopy {
 public:
  SparseCopy(Client& client, const Snapshot& snapshot, const RemoteFile& remote, const fs::path& folder)
      : client_(client), source_(snapshot.path_of(remote)), remote_(remote) {
    file_.exceptions(std::ios::failbit | std::ios::badbit);
    file_.open(folder / remote.name, std::ios::binary);
    fs::resize_file(folder / remote.name, remote.bytes);
  }

  void copy_whole() { write(0, client_.get(source_, remote_.name).body); }

  void copy_safetensors_header() {
    std::uint64_t header_bytes = 0;
    const std::string length = copy({0, sizeof header_bytes});
    std::memcpy(&header_bytes, length.data(), length.size());
    copy({sizeof header_bytes, header_bytes});
  }

  /// The header does not say how long it is, so this fetches more until it parses.
  void copy_gguf_header() {
    constexpr std::size_t kFirstBytes = 4U << 20U;
    std::string start;
    while (start.size() < std::min(remote_.bytes, kMaxHeaderBytes)) {
      start += copy({start.size(), std::max(start.size(), kFirstBytes)});
      if (const std::optional<ByteRange> divisors = locate_gguf_tensor(start, kRopeDivisors)) {
        copy(*divisors);
        return;
      }
    }
  }

 private:
  /// Copies as much of the range as the file has, and returns that.
  std::string copy(ByteRange range) {
    std::string bytes;
    if (range.count == 0 || range.count > kMaxHeaderBytes || range.first >= remote_.bytes) return bytes;
    client_.get_range(source_, remote_.name, range.first, std::min(range.first + range.count, remote_.bytes),
                      [&](std::size_t /*offset*/, std::string_view more) { bytes += more; });
    write(range.first, bytes);
    return bytes;
  }

  void write(std::size_t offset, const std::string& bytes) {
    file_.seekp(static_cast<std::streamoff>(offset));
    file_ << bytes << std::flush;
  }

  Client& client_;
  std::string source_;
  const RemoteFile& remote_;
  std::ofstream file_;
};

}  // namespace

Preview::TemporaryFolder::TemporaryFolder() {
  std::string name = fs::temp_directory_path() / "fresco-preview-XXXXXX";
  if (mkdtemp(name.data()) == nullptr) throw std::system_error(errno, std::system_category(), name);
  path = name;
}

Preview::TemporaryFolder::~TemporaryFolder() {
  std::error_code ignored;
  fs::remove_all(path, ignored);
}

Preview::Preview(Client& client, const Snapshot& snapshot)
    : model_(snapshot.is_gguf() ? folder() / snapshot.files.front().name : folder()) {
  for (const RemoteFile& remote : snapshot.files) {
    if (remote.name.starts_with("tokenizer")) continue;
    SparseCopy copy(client, snapshot, remote, folder());
    if (is_gguf(remote.name)) {
      copy.copy_gguf_header();
    } else if (is_shard(remote.name)) {
      copy.copy_safetensors_header();
    } else {
      copy.copy_whole();
    }
  }
}

}  // namespace fresco::hub
