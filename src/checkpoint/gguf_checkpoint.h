#pragma once

#include "checkpoint/checkpoint.h"

namespace fresco {

/// Opens llama.cpp's form of the model. The file has the tokenizer in its metadata, but no vision tower and no sampler
/// settings.
std::unique_ptr<Checkpoint> open_gguf_checkpoint(const std::filesystem::path& file);

}  // namespace fresco
