#pragma once

#include <optional>
#include <string_view>

#include "fresco/request.h"

namespace fresco {

/// Stands for the string delimiter's token in a call's text. No UTF-8 holds this byte, so text cannot forge it.
inline constexpr char kDelimiter = '\xFF';

/// Reads `call:name{key:value,...}` into a call with JSON arguments, or gives nothing. It also takes the model's known
/// slips: parentheses and `=`, ordinary quotes or none, Python's literals, and lost or spare commas and closers.
std::optional<ToolCall> parse_call(std::string_view text);

}  // namespace fresco
