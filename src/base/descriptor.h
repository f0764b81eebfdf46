#pragma once

#include <cstddef>
#include <filesystem>
#include <string_view>
#include <utility>

namespace fresco {

/// An open file that several threads may write at once. A failure throws an `Error` that names it.
class Descriptor {
 public:
  /// For reading and writing. Creates the file if need be, and follows no link.
  explicit Descriptor(std::filesystem::path path);
  Descriptor(Descriptor&& other) noexcept : path_(std::move(other.path_)), number_(std::exchange(other.number_, -1)) {}
  Descriptor& operator=(Descriptor&&) = delete;
  ~Descriptor();

  [[nodiscard]] int number() const { return number_; }
  [[nodiscard]] const std::filesystem::path& path() const { return path_; }

  /// Takes the room on the disk now, so that it cannot run out later.
  void allocate(std::size_t bytes) const;
  void write_at(std::size_t offset, std::string_view bytes) const;
  /// Waits until the disk has it.
  void flush() const;

 private:
  [[noreturn]] void refuse(int error) const;

  std::filesystem::path path_;
  int number_;
};

/// Throws an `Error` with the bytes needed and free, unless the disk of `folder` has them.
void require_space(const std::filesystem::path& folder, std::size_t bytes);

}  // namespace fresco
