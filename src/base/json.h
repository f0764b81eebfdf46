#pragma once

#include <cstdint>
#include <filesystem>
#include <memory>
#include <nlohmann/json_fwd.hpp>
#include <optional>
#include <string>
#include <string_view>
#include <utility>
#include <vector>

namespace fresco {

inline constexpr int kMaxJsonDepth = 128;
inline constexpr int kMaxJsonValues = 1'000'000;

/// Parses JSON that a user or the model wrote. Nesting and size are checked before anything is built, and an escaped
/// lone surrogate becomes U+FFFD. Throws an `Error` of the kind invalid that names `what`.
nlohmann::json parse_json(std::string text, std::string_view what);

/// A bound on the memory that it takes to parse this text and to copy what it holds a few times, as reading a request
/// does.
std::size_t json_working_bytes(std::string_view text);

/// Serializes `value` without white space. Bytes that are not UTF-8 become U+FFFD.
std::string to_json_text(const nlohmann::json& value);

/// Works like `to_json_text`, but keeps each object's members in the order in which they were parsed.
std::string to_json_text_as_written(const nlohmann::json& value);

/// A place in a request or in one of a checkpoint's JSON documents. Reading it as the wrong thing throws an `Error`
/// that names the file, the field and what is supported. Null counts as absent.
class Field {
 public:
  static Field read(const std::filesystem::path& file);
  static Field parse(std::string_view text, const std::filesystem::path& file);
  /// Wraps JSON that was built from a file in another format. Errors name `file`.
  static Field of(nlohmann::json root, const std::filesystem::path& file);
  /// Parses JSON from a user. Errors are of the kind invalid and carry the field's path, which starts with `path`.
  static Field from_user(std::string text, std::string_view what, std::string path = {});

  /// A member, which may be absent.
  [[nodiscard]] Field operator[](std::string_view key) const;
  [[nodiscard]] const std::string& path() const { return path_; }
  [[nodiscard]] bool present() const;
  [[nodiscard]] bool is_list() const;
  [[nodiscard]] bool is_text() const;

  [[nodiscard]] std::vector<Field> items() const;
  [[nodiscard]] std::vector<Field> items_or_none() const { return present() ? items() : std::vector<Field>(); }
  [[nodiscard]] std::vector<std::pair<std::string, Field>> members() const;
  /// Returns the members in the order in which they were parsed, where `members` sorts them by key.
  [[nodiscard]] std::vector<std::pair<std::string, Field>> members_as_written() const;
  [[nodiscard]] std::string text() const { return std::string(text_view()); }
  /// The view stays valid as long as any `Field` of this document lives.
  [[nodiscard]] std::string_view text_view() const;
  [[nodiscard]] std::string text_or_empty() const { return present() ? text() : std::string(); }
  [[nodiscard]] std::int64_t integer64(std::int64_t least, std::int64_t most) const;
  [[nodiscard]] int integer(int least, int most, std::optional<int> fallback = {}) const;
  [[nodiscard]] float number(float least, float most, std::optional<float> fallback = {}) const;
  [[nodiscard]] bool boolean(bool fallback) const;

  /// Refuses any value but `supported`. An absent field passes.
  void expect(std::string_view supported) const;
  void expect_flag(bool supported) const;

  /// Throws "FILE: FIELD is VALUE; fresco supports `supported`".
  [[noreturn]] void refuse(std::string_view supported) const;
  /// Throws "FILE: FIELD `problem`".
  [[noreturn]] void reject(std::string_view problem) const;

  /// Gives the raw JSON, for walking large values where a `Field` for each element would be slow.
  [[nodiscard]] const nlohmann::json& json() const { return *value_; }

 private:
  struct Document;
  Field(std::shared_ptr<const Document> document, const nlohmann::json& value, std::string path);

  std::shared_ptr<const Document> document_;
  const nlohmann::json* value_;
  std::string path_;
};

}  // namespace fresco
