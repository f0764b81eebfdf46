#include "base/text.h"

#include <simdutf.h>

#include <algorithm>
#include <array>
#include <bit>
#include <charconv>
#include <locale>

#include "base/error.h"

namespace fresco {
namespace {

constexpr auto kSpaces = std::to_array<std::string_view>(
    {" ",      "\t",     "\n",     "\v",     "\f",     "\r",     "\x1C",   "\x1D",   "\x1E",   "\x1F",
     "\u0085", "\u00A0", "\u1680", "\u2000", "\u2001", "\u2002", "\u2003", "\u2004", "\u2005", "\u2006",
     "\u2007", "\u2008", "\u2009", "\u200A", "\u2028", "\u2029", "\u202F", "\u205F", "\u3000"});

bool is_control(std::string_view character) {
  if (character == "\t" || character == "\n") return false;
  return character < " " || (character >= "\x7F" && character <= "\u009F");
}

}  // namespace

bool is_utf8(std::string_view text) { return simdutf::validate_utf8(text.data(), text.size()); }

void require_utf8(std::string_view text, std::string_view what) {
  const simdutf::result result = simdutf::validate_utf8_with_errors(text.data(), text.size());
  if (result.error != simdutf::SUCCESS) {
    fail(ErrorKind::invalid, "{} is not valid UTF-8 at byte {}; convert it to UTF-8", what, result.count);
  }
}

std::string_view first_character(std::string_view text) {
  return text.substr(0, std::max(1, std::countl_one(static_cast<unsigned char>(text.front()))));
}

std::u32string to_code_points(std::string_view text) {
  std::u32string code_points(text.size(), 0);
  code_points.resize(simdutf::convert_utf8_to_utf32(text.data(), text.size(), code_points.data()));
  return code_points;
}

std::string to_utf8(std::u32string_view code_points) {
  std::string text(4 * code_points.size(), 0);
  text.resize(simdutf::convert_utf32_to_utf8(code_points.data(), code_points.size(), text.data()));
  return text;
}

std::string_view trim(std::string_view text) {
  for (std::size_t before = 0; before != text.size();) {
    before = text.size();
    for (const std::string_view space : kSpaces) {
      if (text.starts_with(space)) text.remove_prefix(space.size());
      if (text.ends_with(space)) text.remove_suffix(space.size());
    }
  }
  return text;
}

std::string replace_all(std::string_view text, std::string_view from, std::string_view to) {
  std::string result;
  for (std::size_t at = text.find(from); at != std::string_view::npos; at = text.find(from)) {
    result.append(text.substr(0, at)).append(to);
    text.remove_prefix(at + from.size());
  }
  return result.append(text);
}

std::string lower_case(std::string_view text) {
  std::string result(text);
  for (char& c : result) c = std::tolower(c, std::locale::classic());
  return result;
}

std::string upper_case(std::string_view text) {
  std::string result(text);
  for (char& c : result) c = std::toupper(c, std::locale::classic());
  return result;
}

std::optional<std::string> decode_base64(std::string_view text) {
  std::string bytes(simdutf::maximal_binary_length_from_base64(text.data(), text.size()), '\0');
  const simdutf::result result =
      simdutf::base64_to_binary(text.data(), text.size(), bytes.data(), simdutf::base64_default_or_url);
  if (result.error != simdutf::SUCCESS) return {};
  bytes.resize(result.count);
  return bytes;
}

std::string decode_percent_escapes(std::string_view text) {
  std::string result;
  while (!text.empty()) {
    unsigned char byte = 0;
    const char* digits = text.data() + 1;
    const bool is_escape =
        text.size() >= 3 && text.front() == '%' && std::from_chars(digits, digits + 2, byte, 16).ptr == digits + 2;
    result += is_escape ? static_cast<char>(byte) : text.front();
    text.remove_prefix(is_escape ? 3 : 1);
  }
  return result;
}

std::string printable(std::string_view text) {
  std::string result;
  while (!text.empty()) {
    const std::string_view character = first_character(text);
    const bool valid = is_utf8(character);
    result += valid && !is_control(character) ? character : kReplacementCharacter;
    text.remove_prefix(valid ? character.size() : 1);
  }
  return result;
}

}  // namespace fresco
