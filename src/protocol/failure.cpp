#include "protocol/failure.h"

#include <nlohmann/json.hpp>

#include "base/json.h"
#include "fresco/error.h"

namespace fresco::protocol {

namespace {

const char* anthropic_type(int status) {
  switch (status) {
    case 401:
      return "authentication_error";
    case 403:
      return "permission_error";
    case 404:
      return "not_found_error";
    case 413:
      return "request_too_large";
    case 503:
      return "overloaded_error";
    default:
      return status < 500 ? "invalid_request_error" : "api_error";
  }
}

}  // namespace

Dialect dialect_of(std::string_view path) {
  if (path.starts_with("/v1/")) path.remove_prefix(3);
  if (path.starts_with("/api/")) return Dialect::ollama;
  return path.starts_with("/messages") ? Dialect::anthropic : Dialect::openai;
}

Failure::Failure(int status, std::string code, const std::string& message, std::string field)
    : std::runtime_error(message), status_(status), code_(std::move(code)), field_(std::move(field)) {}

Failure Failure::from(const std::exception& error) {
  if (const auto* failure = dynamic_cast<const Failure*>(&error)) return *failure;
  if (const auto* ours = dynamic_cast<const Error*>(&error)) {
    if (ours->kind() == ErrorKind::invalid || ours->kind() == ErrorKind::image)
      return {400, "", ours->what(), ours->field()};
    if (ours->kind() == ErrorKind::too_long) return {400, "context_length_exceeded", ours->what(), ours->field()};
    if (ours->kind() == ErrorKind::busy) return {503, "server_busy", ours->what()};
    if (ours->kind() == ErrorKind::too_large) return {413, "request_too_large", ours->what()};
  }
  if (dynamic_cast<const std::bad_alloc*>(&error) != nullptr) {
    return {503, "server_busy", "the host ran out of memory; try again later"};
  }
  return {500, "", error.what()};
}

std::string Failure::body(Dialect dialect) const {
  if (dialect == Dialect::ollama) return to_json_text({{"error", what()}});
  if (dialect == Dialect::anthropic) {
    // Coding agents shorten their history when they read these words.
    const std::string lead = code_ == "context_length_exceeded" ? "prompt is too long: " : "";
    return to_json_text(
        {{"type", "error"}, {"error", {{"type", anthropic_type(status_)}, {"message", lead + what()}}}});
  }
  const auto or_null = [](const std::string& text) { return text.empty() ? nlohmann::json() : nlohmann::json(text); };
  // mlxcel's clients look for `server_busy` in the type.
  const char* server_type = code_ == "server_busy" ? "server_busy" : "server_error";
  return to_json_text({{"error",
                        {{"message", what()},
                         {"type", status_ < 500 ? "invalid_request_error" : server_type},
                         {"param", or_null(field_)},
                         {"code", or_null(code_)}}}});
}

}  // namespace fresco::protocol
