// JSON Schema (draft 2020-12, and draft 7's tuples), read into plain structs.
#pragma once

#include <deque>
#include <memory>
#include <optional>
#include <string>
#include <vector>

#include "grammar/numbers.h"

namespace fresco::grammar {

inline constexpr std::size_t kMaxSchemaBytes = 1U << 20U;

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

/// What one schema asks. `const` and `enum` are put in terms of the other keywords.
struct Schema {
  std::string path;
  bool binds = false;  ///< Whether it asks anything besides `all_of`.
  Types types = kAnyType;
  std::vector<SchemaId> all_of;
  /// If there are any, it asks nothing else.
  std::vector<SchemaId> alternatives;
  bool exclusive = false;

  Numbers numbers;

  std::optional<std::string> text;
  Count length;
  std::vector<std::shared_ptr<const Dfa>> patterns;

  std::vector<SchemaId> first_items;
  SchemaId other_items = kAnyValue;
  Count items;

  std::vector<std::pair<std::string, SchemaId>> properties;  ///< As written.
  std::vector<std::string> required;
  SchemaId other_properties = kAnyValue;
  SchemaId property_names = kAnyValue;
};

using Schemas = std::deque<Schema>;

/// `kRoot` is the document, limited to `types`. Throws an `Error` that gives the place, from `name` on, of whatever is
/// wrong or would not be enforced.
Schemas read_schema(const std::string& text, const std::string& name, Types types, Effort& effort);

}  // namespace fresco::grammar
