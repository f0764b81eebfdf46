#pragma once

#include "protocol/protocol.h"

namespace fresco::protocol {

enum class OllamaRoute : std::uint8_t { chat, generate };

/// Makes a writer of Ollama's responses, which streams them as NDJSON. Its body for no replies says that the model is
/// loaded.
std::unique_ptr<Writer> make_ollama_writer(OllamaRoute route, std::string model);

}  // namespace fresco::protocol
