#include "base/descriptor.h"

#include <fcntl.h>
#include <unistd.h>

#include <cerrno>
#include <system_error>

#include "base/error.h"
#include "base/numbers.h"
#include "base/os.h"

namespace fresco {

Descriptor::Descriptor(std::filesystem::path path)
    : path_(std::move(path)), number_(open(path_.c_str(), O_RDWR | O_CREAT | O_NOFOLLOW | O_CLOEXEC, 0666)) {
  if (number_ < 0) refuse(errno);
}

Descriptor::~Descriptor() {
  if (number_ >= 0) close(number_);
}

void Descriptor::allocate(std::size_t bytes) const {
  if (const std::error_code error = os::reserve_file(number_, bytes)) {
    fail(ErrorKind::checkpoint, "{} needs {:.2f} GB: {}; free some space, or choose another folder", path_.string(),
         gigabytes(bytes), error.message());
  }
}

void Descriptor::write_at(std::size_t offset, std::string_view bytes) const {
  while (!bytes.empty()) {
    const ssize_t written = pwrite(number_, bytes.data(), bytes.size(), static_cast<off_t>(offset));
    if (written < 0) refuse(errno);
    bytes.remove_prefix(written);
    offset += written;
  }
}

void Descriptor::flush() const {
  if (const std::error_code error = os::flush_file(number_)) refuse(error.value());
}

void Descriptor::refuse(int error) const {
  fail(ErrorKind::checkpoint, "cannot write {}: {}; check the folder's space and permissions", path_.string(),
       std::system_category().message(error));
}

void require_space(const std::filesystem::path& folder, std::size_t bytes) {
  if (const std::size_t free = std::filesystem::space(folder).available; bytes > free) {
    fail(ErrorKind::checkpoint,
         "{:.2f} GB are needed in {}, and {:.2f} GB are free; free some space, or choose another folder",
         gigabytes(bytes), folder.string(), gigabytes(free));
  }
}

}  // namespace fresco
