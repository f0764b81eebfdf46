// The request fields that chat and text completions share.
#pragma once

#include <initializer_list>

#include "base/json.h"
#include "protocol/protocol.h"

namespace fresco::protocol {

/// The body, which must be an object.
Field parse_body(std::string body);

/// Sampling, the constraint, the number of choices and whether to stream. It refuses fields whose effect a client would
/// miss.
Call read_common_fields(const Field& body, const Defaults& defaults);

/// From `response_format` or `regex`.
std::optional<Constraint> read_constraint(const Field& body);

bool wants_usage_frame(const Field& body);

Tokens read_token_ids(const Field& list);

/// Refuses each of these fields unless it is absent, false or empty.
void refuse_if_set(const Field& body, std::initializer_list<const char*> keys, std::string_view remedy);

}  // namespace fresco::protocol
