// The GGUF container, version 2 or 3.
#pragma once

#include "base/json.h"
#include "checkpoint/raw_tensors.h"

namespace fresco {

struct Gguf {
  Field metadata;      ///< One flat object.
  RawTensors tensors;  ///< Their shapes are in row-major order, the reverse of the file's.
};

/// Maps the file and checks all of its header.
Gguf read_gguf(const std::filesystem::path& file);

}  // namespace fresco
