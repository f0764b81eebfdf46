#pragma once

#include <optional>
#include <string>
#include <string_view>

namespace fresco {

/// Stands for the string delimiter's token in a call's text. No UTF-8 holds this byte, so text cannot forge it.
inline constexpr char kDelimiter = '\xFF';

/// Converts a call's arguments, `{key:value,...}`, into a JSON object. Returns nothing if they cannot be read.
///
/// The model's known slips are repaired where they have only one reading: parentheses and `=`, ordinary quotes or none,
/// Python's literals, missing or extra commas, extra closing brackets, and one lost string delimiter. `closed` says
/// that the model ended the call with its marker, and so thought it whole. The last brace may then be missing too.
std::optional<std::string> parse_arguments(std::string_view text, bool closed);

}  // namespace fresco
