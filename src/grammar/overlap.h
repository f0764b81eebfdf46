#pragma once

#include <map>

#include "grammar/schema_set.h"

namespace fresco::grammar {

/// A quick test of whether one value can fit several schemas. It is conservative: it may report an overlap where there
/// is none, but it never misses one that any validator would see. So where it finds none, the alternatives of a `oneOf`
/// need no negation to keep them apart.
class Overlap {
 public:
  explicit Overlap(SchemaSets& sets) : sets_(sets) {}

  /// The types that the `type` keywords of the set and of its alternatives allow.
  Types stated_types(const SchemaSet& set);
  /// The types that a value may have if it fits the whole set.
  Types possible_types(const SchemaSet& set) { return possible_types(set, 0); }
  /// The types that a value may have if it fits both `set` and `other`.
  Types shared_types(const SchemaSet& set, SchemaId other) { return possible_types(sets_.sure_set_of({other}, set)); }

  /// Whether `key` is a tag: the schema allows only certain constants as its value.
  bool has_tag(SchemaId schema, const std::string& key);

  /// The rivals of the alternative at `index`: the other alternatives of `choice` that a value of `set` may fit. `set`
  /// must hold that alternative.
  ///
  /// Where constants or a tag tell the alternatives apart, an index finds the rivals without a look at each
  /// alternative.
  std::vector<SchemaId> rivals(const SchemaSet& set, SchemaId choice, int index);

 private:
  /// Where to look for constants: in the member with this key, or without a key in the value itself.
  using Spot = std::optional<std::string>;
  /// Scalars, each under a canonical text.
  using ConstantList = std::map<std::string, SchemaId>;
  /// The only scalars that a schema allows. It is unset if the schema allows other values.
  using Constants = std::optional<ConstantList>;

  /// The positions of a choice's alternatives, by the constants that they allow at one spot.
  struct Index {
    Spot spot;
    std::map<std::string, std::vector<int>> by_constant;
    std::vector<int> unlisted;  // the alternatives that allow more than constants there
  };
  struct Indices {
    Index by_value;
    Index by_tag;  // it has no spot if there is no tag
  };

  Types stated_types(SchemaId schema);
  Types possible_types(const SchemaSet& set, int depth);
  Types types_of_constants(const SchemaSet& set, const std::vector<const ConstantList*>& lists);
  bool allows_scalar(const SchemaSet& set, Types type);
  bool allows_array(const SchemaSet& set, int depth);
  bool allows_object(const SchemaSet& set, int depth);

  const Constants& constants_of(SchemaId schema, const Spot& spot);
  Constants find_constants(SchemaId schema, const Spot& spot);
  Spot best_tag(SchemaId choice);
  Index index_of(SchemaId choice, const Spot& spot);
  bool requires_tag(const SchemaSet& set, const Spot& tag);

  SchemaSets& sets_;
  std::unordered_map<SchemaId, Types> stated_types_;
  std::map<SchemaSet, Types> possible_types_;
  std::map<std::set<const Dfa*>, bool> patterns_meet_;
  std::map<std::pair<SchemaId, Spot>, Constants> constants_;
  std::map<SchemaId, Indices> indices_;
};

}  // namespace fresco::grammar
