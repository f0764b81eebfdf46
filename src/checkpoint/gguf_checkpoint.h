#pragma once

#include "checkpoint/checkpoint.h"

namespace fresco {

/// llama.cpp's form of the model: one file with the tokenizer in its metadata, no vision tower and no sampler settings.
std::unique_ptr<Checkpoint> open_gguf_checkpoint(const std::filesystem::path& file);

}  // namespace fresco
