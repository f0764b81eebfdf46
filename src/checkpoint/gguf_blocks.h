// GGUF's tensor types. Each quantised one keeps its codes as it loads.
#pragma once

#include "checkpoint/raw_tensors.h"

namespace fresco {

struct BlockType {
  std::uint32_t id;
  std::string_view name;
  int values;  ///< In one block.
  int bytes;   ///< Of one block.
  Encoding encoding;
  /// Unpacks a block into one code in each byte, and each group's scale and offset, if any. It is null for unquantised
  /// types.
  void (*unpack)(const std::uint8_t* block, std::uint8_t* codes, float* scales, float* offsets);
};

/// Refuses `tensor` if its type is not one that fresco reads.
const BlockType& block_type(std::uint32_t id, const RawTensor& tensor);

Matrix gguf_matrix(const RawTensor& tensor, const Shape& shape);

}  // namespace fresco
