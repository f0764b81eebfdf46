// The routes that ask about the model without running it. Each returns the response's body. The token routes have
// llama-server's request and response formats.
#pragma once

#include <cstdint>
#include <string>

#include "fresco/engine.h"
#include "protocol/protocol.h"

namespace fresco::protocol {

std::string list_models(const Engine& engine, const Defaults& defaults, std::int64_t created);
std::string describe_model(const Engine& engine, const Defaults& defaults, std::int64_t created, std::string_view id);
std::string tokenize(const Engine& engine, const Defaults& defaults, std::string body);
std::string detokenize(const Engine& engine, const Defaults& defaults, std::string body);
std::string count_message_tokens(const Engine& engine, const Defaults& defaults, std::string body);
std::string apply_template(const Engine& engine, const Defaults& defaults, std::string body);

}  // namespace fresco::protocol
