// The request fields that several protocols share.
#pragma once

#include <initializer_list>

#include "base/json.h"
#include "protocol/protocol.h"

namespace fresco::protocol {

/// The body, which must be an object.
Field parse_body(std::string body);

/// -1 asks for a random one.
std::optional<std::uint64_t> read_seed(const Field& field, std::optional<std::uint64_t> fallback);

/// The server's defaults, changed by the fields that all protocols spell alike, and by these two.
Sampling read_sampling(const Field& body, const Defaults& defaults, const Field& max_tokens, const Field& stops);

/// Gives the request its cache salt and its memory meter. Every route that makes a `Request` calls this.
void read_tenant(const Field& body, const Defaults& defaults, Request& request);

/// For chat and text completions: the tenant, sampling, the constraint, the starting canvas, the number of choices and
/// whether to stream.
Call read_common_fields(const Field& body, const Defaults& defaults);

/// From `response_format` or `regex`.
std::optional<Constraint> read_constraint(const Field& body);

/// From an object with `schema` and `description`.
Constraint schema_constraint(const Field& format);
Constraint any_object_constraint(const Field& format);

bool wants_usage_frame(const Field& body);

/// Refuses the extensions that only chat completions have.
void refuse_chat_extensions(const Field& body);

Tokens read_token_ids(const Field& list);

/// Refuses each of these fields unless it is absent, false, zero or empty.
void refuse_if_set(const Field& body, std::initializer_list<const char*> keys, std::string_view remedy);

}  // namespace fresco::protocol
