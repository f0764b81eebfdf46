// JSON Schema (drafts 4 to 2020-12), read into plain structs.
#pragma once

#include <deque>
#include <memory>
#include <optional>
#include <string>
#include <vector>

#include "grammar/numbers.h"

namespace fresco::grammar {

inline constexpr std::size_t kMaxSchemaBytes = 1U << 20U;
/// The steps of an `Effort` that making one `Schema` costs.
inline constexpr std::size_t kStepsPerSchema = 32;

/// A set of JSON types, as a mask of `Type` bits.
using Types = unsigned;
enum Type : std::uint8_t {
  kNull = 1,
  kFalse = 2,
  kTrue = 4,
  kNumber = 8,
  kString = 16,
  kArray = 32,
  kObject = 64,
  kAnyType = 127
};

using SchemaId = int;
/// Every list of schemas starts with these three: `true`, `false`, and the document's root.
inline constexpr SchemaId kAnyValue = 0;
inline constexpr SchemaId kNoValue = 1;
inline constexpr SchemaId kRoot = 2;

using Pattern = std::shared_ptr<const Dfa>;

/// The constraints of one schema. `const`, `enum`, `if` and dependent schemas are rewritten in terms of the other
/// keywords.
struct Schema {
  std::string path;
  bool constrains = false;  ///< Whether it has any constraint besides `all_of`.
  /// Whether some validators ignore this schema, as they may a `format`. A reply must fit it. But a value that breaks
  /// it may still be judged valid, so negation cannot rely on it.
  bool advisory = false;
  Types types = kAnyType;
  std::vector<SchemaId> all_of;

  /// The options of an `anyOf`, a `oneOf` or an `enum`. A schema that has some has no other constraint.
  std::vector<SchemaId> alternatives;
  bool exclusive = false;  ///< Whether it is a `oneOf`.
  std::optional<std::string> discriminator;

  /// A schema that the value must not fit. A schema that has one has no other constraint.
  std::optional<SchemaId> negated;
  /// Whether `negated` is a rival, or a part of one. The rivals of a `oneOf`'s alternative are the other alternatives
  /// that overlap it.
  bool negates_rival = false;
  /// If set, the schema stands for values that no grammar can single out, and this is the error to give.
  std::optional<std::string> refusal;

  Numbers numbers;

  std::optional<std::string> text;  ///< A constant string.
  Count length;
  std::vector<Pattern> patterns;

  std::vector<SchemaId> first_items;
  SchemaId other_items = kAnyValue;
  Count items;
  bool unique_items = false;

  std::vector<std::pair<std::string, SchemaId>> properties;  ///< In the document's order.
  std::vector<std::pair<Pattern, SchemaId>> pattern_properties;
  SchemaId other_properties = kAnyValue;
  SchemaId property_names = kAnyValue;
  std::vector<std::string> required;
  std::vector<std::pair<std::string, std::string>> dependencies;  ///< The first key needs the second.
  Count members;                                                  ///< From `minProperties` and `maxProperties`.
};

using Schemas = std::deque<Schema>;

/// Reads a schema document. `kRoot` is the document, limited to `types`. If a keyword is malformed or would not be
/// enforced, it throws an `Error` with the keyword's path, which starts with `name`.
Schemas read_schema(const std::string& text, const std::string& name, Types types, Effort& effort);

}  // namespace fresco::grammar
