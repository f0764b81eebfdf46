// POST /v1/responses
#include <nlohmann/json.hpp>

#include "protocol/canvas_fields.h"
#include "protocol/common_fields.h"
#include "protocol/conversation.h"
#include "protocol/response_input.h"
#include "protocol/response_writer.h"

namespace fresco::protocol {
namespace {

std::optional<Constraint> read_format(const Field& format) {
  const std::string type = format.present() ? format["type"].text() : "text";
  if (type == "json_schema") return schema_constraint(format);
  if (type == "json_object") return any_object_constraint(format);
  if (type != "text") format["type"].refuse("text, json_object and json_schema");
  return {};
}

void refuse_unsupported(const Field& body) {
  refuse_if_set(body, {"previous_response_id", "conversation", "prompt", "store", "background"},
                "fresco stores no responses; send the whole conversation in input");
  refuse_if_set(body, {"context_management"}, "shorten the input in the client");
  refuse_chat_extensions(body);
  body["truncation"].expect("disabled");
  constexpr std::string_view kNoLogprobs = "asks for log-probabilities; use /v1/chat/completions";
  if (body["top_logprobs"].integer(0, kMaxAlternatives, 0) > 0) body["top_logprobs"].reject(kNoLogprobs);
  for (const Field& extra : body["include"].items_or_none()) {
    if (extra.text() == "message.output_text.logprobs") extra.reject(kNoLogprobs);
  }
}

}  // namespace

Call parse_response(std::string body, const Defaults& defaults) {
  const Field fields = parse_body(std::move(body));
  refuse_unsupported(fields);
  Request request{.constraint = read_format(fields["text"]["format"]),
                  .start = read_start(fields),
                  .thinking = wants_thought(fields["reasoning"]["effort"], defaults.thinking),
                  .preserve_thinking = defaults.preserve_thinking,
                  .sampling = read_sampling(fields, defaults, fields["max_output_tokens"], fields["stop"])};
  read_tenant(fields, defaults, request);
  WireTools tools = read_response_input(fields, defaults, request);
  std::unique_ptr<Writer> writer = make_response_writer(fields, replying_as(request, defaults), std::move(tools));
  return {.request = std::move(request), .stream = fields["stream"].boolean(false), .writer = std::move(writer)};
}

}  // namespace fresco::protocol
