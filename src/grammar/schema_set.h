// A value may have to fit several schemas at once, through `allOf`, `$ref` or the keywords beside an `anyOf`. So the
// compiler works on sets of schemas. This file makes the sets, and merges their keywords.
#pragma once

#include <ranges>
#include <set>
#include <unordered_map>

#include "grammar/schema.h"

namespace fresco::grammar {

/// Of schemas within schemas, which bounds the stack.
inline constexpr int kMaxNesting = 512;

/// Sorted. It holds the schemas that `all_of` leads to, and only those that bind.
using SchemaSet = std::vector<SchemaId>;

/// The keywords of a set for a string.
struct Strings {
  Count length;  ///< It is empty if the constant does not fit.
  std::optional<std::string_view> constant;
  std::set<const Dfa*> patterns;

  auto operator<=>(const Strings&) const = default;
};

/// The keywords of a set for an array.
struct Items {
  Count count;
  int listed = 0;  ///< How many have a schema of their own.
};

/// A document's schemas, and those that the compiler derives from them.
class SchemaSets {
 public:
  /// While it lives, it counts as one level of nesting.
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
  /// Adds a schema that binds, and that has the place of `origin` in errors.
  SchemaId derive(SchemaId origin, Schema schema);

  /// What a reply must fit, to fit these schemas and the set.
  SchemaSet set_of(const std::vector<SchemaId>& added, SchemaSet set = {});
  /// The same without the advisory parts of these schemas: what every validator will check.
  SchemaSet sure_set_of(const std::vector<SchemaId>& added, SchemaSet set = {});

  // These leave alternatives and negations aside.

  [[nodiscard]] Types types_of(const SchemaSet& set) const;
  [[nodiscard]] Numbers numbers_of(const SchemaSet& set) const;
  [[nodiscard]] Strings strings_of(const SchemaSet& set) const;
  /// The texts that match all the patterns, whatever their length.
  [[nodiscard]] Dfa matches_of(const Strings& strings) const;

  [[nodiscard]] Items items_of(const SchemaSet& set) const;
  [[nodiscard]] std::vector<SchemaId> item_schemas(const SchemaSet& set, int index) const;

  [[nodiscard]] Count members_of(const SchemaSet& set) const;
  /// Each key that the set names, once: the `properties` as written, and then those that are required or depended on.
  [[nodiscard]] std::vector<std::string_view> keys_of(const SchemaSet& set) const;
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
