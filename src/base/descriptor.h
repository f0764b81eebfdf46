#pragma once

#include <cstddef>
#include <filesystem>
#include <string_view>
#include <utility>

namespace fresco {

/// An open file that several threads may write at once. A failure throws an `Error` that names the file.
class Descriptor {
 public:
  /// Opens the file for reading and writing, and creates it if need be. A symbolic link is not followed.
  explicit Descriptor(std::filesystem::path path);
  Descriptor(Descriptor&& other) noexcept : path_(std::move(other.path_)), number_(std::exchange(other.number_, -1)) {}
  Descriptor& operator=(Descriptor&&) = delete;
  ~Descriptor();

  [[nodiscard]] int number() const { return number_; }
  [[nodiscard]] const std::filesystem::path& path() const { return path_; }

  /// Reserves the disk space now, so that it cannot run out later.
  void allocate(std::size_t bytes) const;
  void write_at(std::size_t offset, std::string_view bytes) const;
  /// Waits until everything written so far is on the disk.
  void flush() const;

 private:
  [[noreturn]] void refuse(int error) const;

  std::filesystem::path path_;
  int number_;
};

/// Throws an `Error` with the bytes needed and free, unless the disk that holds `folder` has `bytes` free.
void require_space(const std::filesystem::path& folder, std::size_t bytes);

}  // namespace fresco
