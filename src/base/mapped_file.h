#pragma once

#include <filesystem>
#include <memory>
#include <string_view>

namespace fresco {

/// One of a checkpoint's files, mapped read-only. Copies share the mapping.
class MappedFile {
 public:
  /// Refuses a file that is missing, empty, or a Git LFS pointer.
  explicit MappedFile(const std::filesystem::path& path);

  [[nodiscard]] std::string_view bytes() const { return {data_.get(), size_}; }

  /// A pointer to the byte at `offset` that keeps the mapping alive.
  [[nodiscard]] std::shared_ptr<const char> share(std::size_t offset) const { return {data_, data_.get() + offset}; }

 private:
  std::shared_ptr<const char> data_;
  std::size_t size_ = 0;
};

}  // namespace fresco
