// A value may have to fit several schemas at once, through `allOf`, `$ref` or the keywords beside an `anyOf`. So the
// compiler works on sets of schemas. This file makes the sets, and merges their keywords.
#pragma once

#include <ranges>
#include <set>
#include <unordered_map>

#include "grammar/schema.h"

namespace fresco::grammar {

/// How deep schemas may nest. It bounds the compiler's recursion.
inline constexpr int kMaxNesting = 512;

/// Schemas that one value must all fit. The ids are sorted. `all_of` has been flattened into the set, and schemas
/// without constraints of their own are left out.
using SchemaSet = std::vector<SchemaId>;

/// A set's merged constraints on a string.
struct Strings {
  Count length;  ///< No length fits if the constant breaks another constraint.
  std::optional<std::string_view> constant;
  std::set<const Dfa*> patterns;

  auto operator<=>(const Strings&) const = default;
};

/// A set's merged constraints on an array.
struct Items {
  Count count;
  int listed = 0;  ///< How many leading items have a schema of their own.
};

/// A document's schemas, and those that the compiler derives from them.
class SchemaSets {
 public:
  /// Counts as one level of nesting while it lives. It throws past `kMaxNesting`.
  class Nested {
   public:
    Nested(SchemaSets& sets, SchemaId schema);
    Nested(const Nested&) = delete;
    Nested& operator=(const Nested&) = delete;
    ~Nested() { --nesting_; }

   private:
    int& nesting_;
  };

  SchemaSets(const Schemas& document, Effort& effort) : document_(document), effort_(effort) {}

  [[nodiscard]] const Schema& operator[](SchemaId id) const {
    return is_derived(id) ? derived_[id - document_.size()] : document_[id];
  }
  [[nodiscard]] auto each(const SchemaSet& set) const {
    return std::views::transform(set, [this](SchemaId id) -> const Schema& { return (*this)[id]; });
  }
  [[nodiscard]] bool is_derived(SchemaId id) const { return id >= std::ssize(document_); }
  /// Adds a schema that the compiler has made. Errors about it name the path of `origin`.
  SchemaId derive(SchemaId origin, Schema schema);

  /// Returns `set` with the schemas `added`, and with all that their `all_of` leads to.
  SchemaSet set_of(const std::vector<SchemaId>& added, SchemaSet set = {});
  /// The same, but without the advisory parts of `added`. That leaves what every validator is sure to check.
  SchemaSet sure_set_of(const std::vector<SchemaId>& added, SchemaSet set = {});

  // The functions below merge the plain keywords of a set. They ignore its alternatives and negations.

  [[nodiscard]] Types types_of(const SchemaSet& set) const;
  [[nodiscard]] Numbers numbers_of(const SchemaSet& set) const;
  [[nodiscard]] Strings strings_of(const SchemaSet& set) const;
  /// The texts that match all the patterns, whatever their length.
  [[nodiscard]] Dfa matches_of(const Strings& strings) const;

  [[nodiscard]] Items items_of(const SchemaSet& set) const;
  [[nodiscard]] std::vector<SchemaId> item_schemas(const SchemaSet& set, int index) const;

  [[nodiscard]] Count members_of(const SchemaSet& set) const;
  /// Each key that the set names, once. Those of `properties` come first, in the document's order, and then those that
  /// `required` and the dependencies name.
  [[nodiscard]] std::vector<std::string_view> keys_of(const SchemaSet& set) const;
  /// The schemas that the member with this key must fit.
  std::vector<SchemaId> value_schemas(const SchemaSet& set, std::string_view key);

  [[nodiscard]] Effort& effort() const { return effort_; }
  [[noreturn]] void reject(SchemaId schema, std::string_view problem) const;

 private:
  SchemaSet gather_all(const std::vector<SchemaId>& added, SchemaSet set, bool with_advisory);
  void gather(SchemaId schema, bool with_advisory, std::set<SchemaId>& gathered);
  std::optional<SchemaId> property_of(SchemaId schema, std::string_view key);

  const Schemas& document_;
  Schemas derived_;
  Effort& effort_;
  int nesting_ = 0;
  std::unordered_map<SchemaId, std::unordered_map<std::string_view, SchemaId>> properties_;
};

}  // namespace fresco::grammar
