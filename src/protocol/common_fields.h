// The request fields that several protocols share.
#pragma once

#include <initializer_list>

#include "base/json.h"
#include "protocol/protocol.h"

namespace fresco::protocol {

/// Parses a request's body, which must be a JSON object.
Field parse_body(std::string body);

/// Reads a seed. The value -1 asks for a random seed.
std::optional<std::uint64_t> read_seed(const Field& field, std::optional<std::uint64_t> fallback);

/// Returns the server's defaults, overridden by the sampling fields that all protocols spell alike. Each protocol has
/// its own name for the token budget and the stop strings, so the caller passes those two fields.
Sampling read_sampling(const Field& body, const Defaults& defaults, const Field& max_tokens, const Field& stops);

/// Gives the request its cache salt, its memory meter, and the adapter that `model` names. Any other name means the
/// base model. Every route that makes a `Request` calls this.
void read_tenant(const Field& body, const Defaults& defaults, Request& request);

/// The defaults for a reply's writer, whose `model` is the request's adapter if it has one.
Defaults replying_as(const Request& request, Defaults defaults);

/// Reads what chat and text completions share: the tenant, sampling, the constraint, the starting canvas, the number of
/// choices and whether to stream.
Call read_common_fields(const Field& body, const Defaults& defaults);

/// Reads the constraint from `response_format` or `regex`.
std::optional<Constraint> read_constraint(const Field& body);

/// Makes a constraint from an object with `schema` and `description`.
Constraint schema_constraint(const Field& format);
Constraint any_object_constraint(const Field& format);

/// Reads the flag `logprobs` and the count `top_logprobs`.
std::optional<int> read_logprobs(const Field& body);

bool wants_usage_frame(const Field& body);

/// Refuses the extensions that only chat completions have.
void refuse_chat_extensions(const Field& body);

Tokens read_token_ids(const Field& list);

/// Refuses each of these fields unless it is absent, false, zero or empty.
void refuse_if_set(const Field& body, std::initializer_list<const char*> keys, std::string_view remedy);

}  // namespace fresco::protocol
