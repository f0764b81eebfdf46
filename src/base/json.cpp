#include "base/json.h"

#include <nlohmann/json.hpp>

#include "base/error.h"
#include "base/mapped_file.h"

namespace fresco {
namespace {

constexpr std::size_t kMaxDocumentBytes = 256U << 20U;

std::string describe(const nlohmann::json& value) {
  if (value.is_null()) return "missing";
  if (value.is_array()) return fmt::format("a list of {}", value.size());
  if (value.is_object()) return "an object";
  return fmt::format("{:.60}", value.dump());
}

}  // namespace

struct Field::Document {
  std::string file;
  nlohmann::json root;
  nlohmann::json absent;
};

Field::Field(std::shared_ptr<const Document> document, const nlohmann::json& value, std::string path)
    : document_(std::move(document)), value_(&value), path_(std::move(path)) {}

Field Field::read(const std::filesystem::path& file) { return parse(MappedFile(file).bytes(), file); }

Field Field::parse(std::string_view text, const std::filesystem::path& file) {
  if (text.size() > kMaxDocumentBytes) {
    fail(ErrorKind::checkpoint, "{} holds {} bytes of JSON, and the limit is {}; download it again",
         file.string(), text.size(), kMaxDocumentBytes);
  }
  try {
    auto document = std::make_shared<const Document>(file.string(), nlohmann::json::parse(text));
    return {document, document->root, ""};
  } catch (const nlohmann::json::exception& error) {
    fail(ErrorKind::checkpoint, "{} is not valid JSON in UTF-8 ({:.160}); correct it or download it again",
         file.string(), error.what());
  }
}

Field Field::operator[](std::string_view key) const {
  if (present() && !value_->is_object()) refuse("an object");
  const auto member = value_->find(key);
  return {document_, member == value_->end() ? document_->absent : *member,
          path_.empty() ? std::string(key) : fmt::format("{}.{}", path_, key)};
}

bool Field::present() const { return !value_->is_null(); }

bool Field::is_list() const { return value_->is_array(); }

std::vector<Field> Field::items() const {
  if (!is_list()) refuse("a list");
  std::vector<Field> items;
  for (const auto& item : *value_)
    items.push_back({document_, item, fmt::format("{}[{}]", path_, items.size())});
  return items;
}

std::vector<std::pair<std::string, Field>> Field::members() const {
  if (!value_->is_object()) refuse("an object");
  std::vector<std::pair<std::string, Field>> members;
  for (const auto& member : value_->items()) members.emplace_back(member.key(), (*this)[member.key()]);
  return members;
}

std::string Field::text() const {
  if (!value_->is_string()) refuse("a string");
  return value_->get<std::string>();
}

std::int64_t Field::integer64(std::int64_t least, std::int64_t most) const {
  const auto within = [&](auto value) {
    return std::cmp_greater_equal(value, least) && std::cmp_less_equal(value, most);
  };
  const bool valid = value_->is_number_unsigned()
                         ? within(value_->get<std::uint64_t>())
                         : value_->is_number_integer() && within(value_->get<std::int64_t>());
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
  fail(ErrorKind::checkpoint, "{}: {:.200} is {}; fresco supports {}", document_->file,
       path_.empty() ? "the document" : path_, describe(*value_), supported);
}

}  // namespace fresco
