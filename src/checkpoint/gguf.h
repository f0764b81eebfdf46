// The GGUF container, version 2 or 3.
#pragma once

#include "base/json.h"
#include "checkpoint/raw_tensors.h"

namespace fresco {

/// The one tensor whose values belong to the model's shape.
inline constexpr const char* kRopeDivisors = "rope_freqs.weight";

struct Gguf {
  Field metadata;      ///< One flat object.
  RawTensors tensors;  ///< Their shapes are in row-major order, the reverse of the file's.
};

struct ByteRange {
  std::size_t first = 0;
  std::size_t count = 0;
};

/// Where a tensor lies, given the start of a file. The range is empty if there is no such tensor, or if `read_gguf`
/// would refuse the header. Returns nothing if these bytes do not hold a whole header.
std::optional<ByteRange> locate_gguf_tensor(std::string_view start_of_file, std::string_view name);

/// Maps the file and checks all of its header.
Gguf read_gguf(const std::filesystem::path& file);

}  // namespace fresco
