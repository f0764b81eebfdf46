#pragma once

#include <filesystem>
#include <map>
#include <memory>
#include <string>
#include <string_view>

#include "checkpoint/tensor_source.h"
#include "fresco/error.h"

namespace fresco {

/// A tensor as a file stores it. Its bytes lie within the file and are as many as its shape needs.
struct RawTensor {
  std::string name;
  std::filesystem::path file;
  std::string dtype;
  Shape shape;
  std::shared_ptr<const char> bytes;
  std::size_t size_bytes = 0;

  /// Throws an `Error` that names the file and the tensor.
  [[noreturn]] void refuse(std::string_view problem) const;
  void expect_shape(const Shape& expected) const;
  void expect_dtype(std::string_view expected) const;
  /// Refuses any dtype but BF16, F16 and F32.
  [[nodiscard]] NumberType number_type() const;

  // These are for tensors of those three dtypes.
  [[nodiscard]] Matrix plain_matrix(const Shape& expected) const;
  [[nodiscard]] std::vector<float> floats(int size) const;
};

/// The tensors of a checkpoint. It records which were taken, so that unused ones can be reported. Only one thread may
/// use it at a time.
class RawTensors {
 public:
  explicit RawTensors(std::filesystem::path origin) : origin_(std::move(origin)) {}

  void add(RawTensor tensor);
  /// Refuses tensors that share bytes. They must all come from one file.
  void check_apart() const;

  [[nodiscard]] bool contains(const std::string& name) const { return entries_.contains(name); }
  /// Throws an `Error` if it is missing.
  // NOLINTNEXTLINE(modernize-use-nodiscard): a caller may only want to mark the tensor as used
  const RawTensor& take(const std::string& name) const;

  [[nodiscard]] int count() const { return static_cast<int>(entries_.size()); }
  [[nodiscard]] std::size_t bytes() const;
  [[nodiscard]] std::vector<std::string> untaken() const;

 private:
  struct Entry {
    RawTensor tensor;
    mutable bool taken = false;
  };

  std::filesystem::path origin_;
  std::map<std::string, Entry> entries_;
};

/// A file breaks the rules of its own format.
class DamagedFile : public Error {
 public:
  using Error::Error;
};

/// Throws a `DamagedFile` that says to download the file again.
[[noreturn]] void damaged(const std::filesystem::path& file, std::string_view problem);

/// `unit` times the number of the tensor's elements. Throws a `DamagedFile` if that overflows.
std::int64_t checked_size(const RawTensor& tensor, std::int64_t unit);

}  // namespace fresco
