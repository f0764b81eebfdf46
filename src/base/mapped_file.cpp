#include "base/mapped_file.h"

#include <fcntl.h>
#include <sys/mman.h>
#include <unistd.h>

#include <cerrno>
#include <system_error>

#include "base/error.h"

namespace fresco {

MappedFile::MappedFile(const std::filesystem::path& path) {
  const auto cannot_read = [&](const std::error_code& error) {
    fail(ErrorKind::checkpoint, "cannot read {}: {}; download the file again, or check its permissions", path.string(),
         error.message());
  };
  std::error_code error;
  size_ = std::filesystem::file_size(path, error);
  if (error) cannot_read(error);
  if (size_ == 0) fail(ErrorKind::checkpoint, "{} is empty; download it again", path.string());

  const int descriptor = open(path.c_str(), O_RDONLY | O_CLOEXEC);
  if (descriptor < 0) cannot_read({errno, std::system_category()});
  void* address = mmap(nullptr, size_, PROT_READ, MAP_PRIVATE, descriptor, 0);
  error = {errno, std::system_category()};
  close(descriptor);
  if (address == MAP_FAILED) cannot_read(error);
  data_.reset(static_cast<char*>(address), [size = size_](char* start) { munmap(start, size); });

  if (bytes().starts_with("version https://git-lfs")) {
    fail(ErrorKind::checkpoint, "{} is a Git LFS pointer, not the file itself; run `git lfs pull` there",
         path.string());
  }
}

}  // namespace fresco
