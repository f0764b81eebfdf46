#include "base/json.h"

#include <algorithm>
#include <charconv>
#include <cmath>
#include <nlohmann/json.hpp>

#include "base/error.h"
#include "base/mapped_file.h"
#include "base/text.h"

namespace fresco {
namespace {

constexpr std::size_t kMaxDocumentBytes = 256U << 20U;
constexpr std::size_t kMaxPathCharacters = 200;
/// How much of a string an error message quotes.
constexpr std::size_t kMaxQuotedBytes = 60;
/// The length of a Unicode escape: a backslash, `u` and four hex digits.
constexpr std::size_t kEscapeBytes = 6;
constexpr unsigned kSurrogateMask = 0xFC00;
constexpr unsigned kHighSurrogate = 0xD800;
constexpr unsigned kLowSurrogate = 0xDC00;

std::string describe(const nlohmann::json& value) {
  if (value.is_null()) return "missing";
  if (value.is_array()) return fmt::format("a list of {}", value.size());
  if (value.is_object()) return "an object";
  if (!value.is_string()) return to_json_text(value);
  return to_json_text(nlohmann::json(value.get_ref<const std::string&>().substr(0, kMaxQuotedBytes)));
}

/// The code unit of the Unicode escape that `text` starts with, or 0.
unsigned escaped_unit(std::string_view text) {
  unsigned unit = 0;
  if (text.size() < kEscapeBytes || !text.starts_with("\\u")) return 0;
  const char* end = text.data() + kEscapeBytes;
  return std::from_chars(text.data() + 2, end, unit, 16).ptr == end ? unit : 0;
}

/// Replaces escaped lone surrogates with U+FFFD in the string that opens at `at`. Returns where the string closes.
std::size_t mend_string(std::string& text, std::size_t at) {
  const auto half_at = [&](std::size_t offset) {
    return escaped_unit(std::string_view(text).substr(offset)) & kSurrogateMask;
  };
  for (++at; at < text.size() && text[at] != '"'; ++at) {
    if (text[at] != '\\') continue;
    const unsigned half = half_at(at);
    if (half == kHighSurrogate && half_at(at + kEscapeBytes) == kLowSurrogate) {
      at += kEscapeBytes;
    } else if (half == kHighSurrogate || half == kLowSurrogate) {
      text.replace(at + 2, 4, "fffd");
    }
    ++at;
  }
  return at;
}

void append_as_written(const nlohmann::json& value, std::string& text) {
  if (!value.is_structured()) {
    text += to_json_text(value);
    return;
  }
  std::vector<nlohmann::json::const_iterator> parts;
  for (auto part = value.begin(); part != value.end(); ++part) parts.push_back(part);
  if (value.is_object()) std::ranges::stable_sort(parts, {}, [](const auto& part) { return part->start_pos(); });
  text += value.is_object() ? '{' : '[';
  for (const auto& part : parts) {
    if (part != parts.front()) text += ',';
    if (value.is_object()) text += to_json_text(part.key()) + ':';
    append_as_written(*part, text);
  }
  text += value.is_object() ? '}' : ']';
}

}  // namespace

nlohmann::json parse_json(std::string text, std::string_view what) {
  require_utf8(text, what);
  int depth = 0;
  int values = 1;
  for (std::size_t at = 0; at < text.size(); ++at) {
    const char c = text[at];
    if (c == '"') at = mend_string(text, at);
    if (c == ']' || c == '}') --depth;
    if ((c == '[' || c == '{') && ++depth > kMaxJsonDepth) {
      fail(ErrorKind::invalid, "{} nests deeper than {} levels; flatten it", what, kMaxJsonDepth);
    }
    if ((c == ',' || c == '[' || c == '{') && ++values > kMaxJsonValues) {
      fail(ErrorKind::invalid, "{} has more than {} values; send fewer", what, kMaxJsonValues);
    }
  }
  try {
    return nlohmann::json::parse(text);
  } catch (const nlohmann::json::exception& error) {
    fail(ErrorKind::invalid, "{} is not valid JSON ({:.160}); correct it", what, error.what());
  }
}

std::size_t json_working_bytes(std::string_view text) {
  // The parser has two buffers for a string, and each doubles as it grows.
  constexpr std::size_t kBytesPerByte = 8;
  // A value's node in the tree, its `Field`, and the struct that it becomes.
  constexpr std::size_t kBytesPerValue = 512;
  const auto starts_value = [](char c) { return c == ',' || c == '[' || c == '{'; };
  const auto values = std::min<std::size_t>(std::ranges::count_if(text, starts_value), kMaxJsonValues);
  return text.size() * kBytesPerByte + values * kBytesPerValue;
}

std::string to_json_text(const nlohmann::json& value) {
  return value.dump(-1, ' ', false, nlohmann::json::error_handler_t::replace);
}

std::string to_json_text_as_written(const nlohmann::json& value) {
  std::string text;
  append_as_written(value, text);
  return text;
}

struct Field::Document {
  ErrorKind kind;
  std::string name;
  nlohmann::json root;
  nlohmann::json absent;
};

Field::Field(std::shared_ptr<const Document> document, const nlohmann::json& value, std::string path)
    : document_(std::move(document)), value_(&value), path_(std::move(path)) {
  // Every child of a value copies its path, so the path is cut short to bound the memory.
  if (path_.size() > kMaxPathCharacters) path_ = fmt::format("{:.{}}", path_, kMaxPathCharacters);
}

Field Field::read(const std::filesystem::path& file) { return parse(MappedFile(file).bytes(), file); }

Field Field::parse(std::string_view text, const std::filesystem::path& file) {
  if (text.size() > kMaxDocumentBytes) {
    fail(ErrorKind::checkpoint, "{} holds {} bytes of JSON, and the limit is {}; download it again", file.string(),
         text.size(), kMaxDocumentBytes);
  }
  try {
    return of(nlohmann::json::parse(text), file);
  } catch (const nlohmann::json::exception& error) {
    fail(ErrorKind::checkpoint, "{} is not valid JSON in UTF-8 ({:.160}); correct it or download it again",
         file.string(), error.what());
  }
}

Field Field::of(nlohmann::json root, const std::filesystem::path& file) {
  auto document = std::make_shared<const Document>(ErrorKind::checkpoint, file.string(), std::move(root));
  return {document, document->root, ""};
}

Field Field::from_user(std::string text, std::string_view what, std::string path) {
  auto document =
      std::make_shared<const Document>(ErrorKind::invalid, std::string(what), parse_json(std::move(text), what));
  return {document, document->root, std::move(path)};
}

Field Field::operator[](std::string_view key) const {
  if (present() && !value_->is_object()) refuse("an object");
  const auto member = value_->find(key);
  return {document_, member == value_->end() ? document_->absent : *member,
          path_.empty() ? std::string(key) : fmt::format("{}.{}", path_, key)};
}

bool Field::present() const { return !value_->is_null(); }

bool Field::is_list() const { return value_->is_array(); }

bool Field::is_text() const { return value_->is_string(); }

std::vector<Field> Field::items() const {
  if (!is_list()) refuse("a list");
  std::vector<Field> items;
  for (const auto& item : *value_) items.push_back({document_, item, fmt::format("{}[{}]", path_, items.size())});
  return items;
}

std::vector<std::pair<std::string, Field>> Field::members() const {
  if (!value_->is_object()) refuse("an object");
  std::vector<std::pair<std::string, Field>> members;
  for (const auto& member : value_->items()) members.emplace_back(member.key(), (*this)[member.key()]);
  return members;
}

std::vector<std::pair<std::string, Field>> Field::members_as_written() const {
  auto written = members();
  std::ranges::stable_sort(written, {}, [](const auto& member) { return member.second.json().start_pos(); });
  return written;
}

std::string_view Field::text_view() const {
  if (!value_->is_string()) refuse("a string");
  return value_->get_ref<const std::string&>();
}

std::int64_t Field::integer64(std::int64_t least, std::int64_t most) const {
  const auto within = [&](auto value) {
    return std::cmp_greater_equal(value, least) && std::cmp_less_equal(value, most);
  };
  // Some clients have only one kind of number, and write 16 as 16.0.
  const double real = value_->is_number() ? value_->get<double>() : 0.5;
  const bool whole = value_->is_number_integer() || (std::trunc(real) == real && std::abs(real) < 0x1p53);
  const bool valid = value_->is_number_unsigned() ? within(value_->get<std::uint64_t>())
                                                  : whole && within(value_->get<std::int64_t>());
  if (!valid) refuse(fmt::format("a whole number from {} to {}", least, most));
  return value_->get<std::int64_t>();
}

int Field::integer(int least, int most, std::optional<int> fallback) const {
  return fallback && !present() ? *fallback : static_cast<int>(integer64(least, most));
}

float Field::number(float least, float most, std::optional<float> fallback) const {
  if (fallback && !present()) return *fallback;
  if (!value_->is_number() || value_->get<float>() < least || value_->get<float>() > most) {
    refuse(fmt::format("a number from {} to {}", least, most));
  }
  return value_->get<float>();
}

bool Field::boolean(bool fallback) const {
  if (!present()) return fallback;
  if (!value_->is_boolean()) refuse("true or false");
  return value_->get<bool>();
}

void Field::expect(std::string_view supported) const {
  if (present() && text() != supported) refuse(fmt::format("\"{}\"", supported));
}

void Field::expect_flag(bool supported) const {
  if (boolean(supported) != supported) refuse(fmt::format("{}", supported));
}

void Field::refuse(std::string_view supported) const {
  reject(fmt::format("is {}; fresco supports {}", describe(*value_), supported));
}

void Field::reject(std::string_view problem) const {
  const std::string& name = document_->name;
  std::string place = path_.empty() ? name : path_;
  if (document_->kind == ErrorKind::checkpoint && !path_.empty()) place = fmt::format("{}: {}", name, path_);
  throw Error(document_->kind, fmt::format("{} {}", place, problem), path_);
}

}  // namespace fresco
