#pragma once

#include <optional>
#include <string>
#include <string_view>

namespace fresco {

inline constexpr std::string_view kReplacementCharacter = "\uFFFD";

[[nodiscard]] bool is_utf8(std::string_view text);

/// Throws an `Error` that names `what` and the first bad byte.
void require_utf8(std::string_view text, std::string_view what);

/// The bytes of the first character of `text`, which must not be empty.
[[nodiscard]] std::string_view first_character(std::string_view text);

/// These convert between valid UTF-8 and its code points.
[[nodiscard]] std::u32string to_code_points(std::string_view text);
[[nodiscard]] std::string to_utf8(std::u32string_view code_points);

/// Removes the leading and trailing white space that Python's `str.strip` removes.
[[nodiscard]] std::string_view trim(std::string_view text);

[[nodiscard]] std::string replace_all(std::string_view text, std::string_view from, std::string_view to);

/// These change only ASCII letters.
[[nodiscard]] std::string lower_case(std::string_view text);
[[nodiscard]] std::string upper_case(std::string_view text);

/// Returns nothing if `text` is not base64. White space is skipped.
[[nodiscard]] std::optional<std::string> decode_base64(std::string_view text);

/// Decodes `%XX` escapes, as in a URI. A `%` that starts no escape is kept.
[[nodiscard]] std::string decode_percent_escapes(std::string_view text);

/// Makes text safe to print on a terminal. Invalid bytes, and control characters other than tab and line feed, become
/// U+FFFD.
[[nodiscard]] std::string printable(std::string_view text);

}  // namespace fresco
