// Ollama's routes that describe the server and its model. Each returns the response's body.
#pragma once

#include <cstdint>
#include <string>

#include "fresco/engine.h"
#include "protocol/protocol.h"

namespace fresco::protocol {

std::string ollama_version();
std::string ollama_tags(const Engine& engine, const Defaults& defaults, std::int64_t created);
std::string ollama_running(const Engine& engine, const Defaults& defaults, std::int64_t created);
std::string ollama_show(const Engine& engine, const Defaults& defaults, std::string body);

/// Throws a `Failure` that says what to do instead, if `path` is a route of Ollama's that fresco lacks.
void refuse_ollama_route(std::string_view path);

/// Every name in Ollama has a tag. This adds `:latest` to a name that has none.
std::string ollama_name(std::string_view model);
/// Spells seconds since 1970 as RFC 3339 does.
std::string ollama_time(std::int64_t seconds);

}  // namespace fresco::protocol
