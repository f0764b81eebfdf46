// Tools, calls and results in the model's own notation: JSON with bare keys, sorted, and delimited strings.
#pragma once

#include <nlohmann/json_fwd.hpp>
#include <string_view>

#include "chat/prompt_writer.h"
#include "fresco/request.h"

namespace fresco {

void write_declaration(PromptWriter& out, const Tool& tool);

/// Arguments that are not a JSON object, which a client may have kept from a cut reply, are written as they are.
void write_call(PromptWriter& out, const ToolCall& call);

void write_result(PromptWriter& out, std::string_view tool, const nlohmann::json& value);

}  // namespace fresco
