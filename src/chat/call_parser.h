#pragma once

#include <optional>
#include <string>
#include <string_view>

namespace fresco {

/// Stands for the string delimiter's token in a call's text. No UTF-8 holds this byte, so text cannot forge it.
inline constexpr char kDelimiter = '\xFF';

/// Reads a call's arguments, `{key:value,...}`, into a JSON object, or gives nothing.
///
/// It mends the model's known slips where they have only one reading: parentheses and `=`, ordinary quotes or none,
/// Python's literals, lost or spare commas, spare closers, and one lost string delimiter. If the model `closed` the
/// call with its marker, and so thought it whole, the last brace may be lost too.
std::optional<std::string> parse_arguments(std::string_view text, bool closed);

}  // namespace fresco
