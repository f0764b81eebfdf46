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
/// What one `Schema` costs of an `Effort`.
inline constexpr std::size_t kStepsPerSchema = 32;

/// A set of JSON's kinds of value.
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
inline constexpr SchemaId kAnyValue = 0;
inline constexpr SchemaId kNoValue = 1;
inline constexpr SchemaId kRoot = 2;

using Pattern = std::shared_ptr<const Dfa>;

/// What one schema asks. `const`, `enum`, `if` and dependent schemas are put in terms of the other keywords.
struct Schema {
  std::string path;
  bool binds = false;  ///< Whether it asks anything besides `all_of`.
  /// Whether some validators ignore it, as they do a `format`. A reply fits it, but breaking it rules nothing out.
  bool advisory = false;
  Types types = kAnyType;
  std::vector<SchemaId> all_of;

  /// If there are any, it asks nothing else.
  std::vector<SchemaId> alternatives;
  bool exclusive = false;
  std::optional<std::string> discriminator;

  /// A schema that the value must not fit. If there is one, it asks nothing else.
  std::optional<SchemaId> negated;
  bool negates_rival = false;  ///< Whether that is, or is part of, another alternative of a `oneOf`.
  /// If there is one, the schema stands for values that cannot be written, and this says why.
  std::optional<std::string> refusal;

  Numbers numbers;

  std::optional<std::string> text;
  Count length;
  std::vector<Pattern> patterns;

  std::vector<SchemaId> first_items;
  SchemaId other_items = kAnyValue;
  Count items;
  bool unique_items = false;

  std::vector<std::pair<std::string, SchemaId>> properties;  ///< As written.
  std::vector<std::pair<Pattern, SchemaId>> pattern_properties;
  SchemaId other_properties = kAnyValue;
  SchemaId property_names = kAnyValue;
  std::vector<std::string> required;
  std::vector<std::pair<std::string, std::string>> dependencies;  ///< The first key needs the second.
  Count members;
};

using Schemas = std::deque<Schema>;

/// `kRoot` is the document, limited to `types`. Throws an `Error` that gives the place, from `name` on, of whatever is
/// wrong or would not be enforced.
Schemas read_schema(const std::string& text, const std::string& name, Types types, Effort& effort);

}  // namespace fresco::grammar
