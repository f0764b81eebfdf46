#pragma once

#include <map>

#include "grammar/schema_set.h"

namespace fresco::grammar {

/// Tells quickly whether one value can fit several schemas. It may say so wrongly, but it never denies it wrongly, for
/// any validator. So where it finds no overlap, the alternatives of a `oneOf` need nothing to keep them apart.
class Overlap {
 public:
  explicit Overlap(SchemaSets& sets) : sets_(sets) {}

  /// The types that the set and its alternatives state.
  Types stated_types(const SchemaSet& set);
  /// The types of which a value may fit the whole set.
  Types possible_types(const SchemaSet& set) { return possible_types(set, 0); }
  /// Those of which a value of `set` may fit `other` too.
  Types shared_types(const SchemaSet& set, SchemaId other) { return possible_types(sets_.sure_set_of({other}, set)); }

  /// Whether the schema allows only some constants for this key.
  bool has_tag(SchemaId schema, const std::string& key);

  /// The other alternatives of `choice` that a value may fit, if it fits `set` and the alternative at `index`, which
  /// the set holds. Where constants or a tag tell them apart, it does not look at each of them.
  std::vector<SchemaId> rivals(const SchemaSet& set, SchemaId choice, int index);

 private:
  /// A value itself, or its member with this key.
  using Spot = std::optional<std::string>;
  /// The only scalars that a schema allows, by a text that equal ones share. Nothing if it allows others.
  using Constants = std::optional<std::map<std::string, SchemaId>>;

  /// The alternatives of a choice, by their constants at one spot.
  struct Index {
    Spot spot;
    std::map<std::string, std::vector<int>> by_constant;
    std::vector<int> unlisted;
  };
  struct Indices {
    Index by_value;
    Index by_tag;  // it has no spot if there is no tag
  };

  Types stated_types(SchemaId schema);
  Types possible_types(const SchemaSet& set, int depth);
  Types types_of_constants(const SchemaSet& set, const std::vector<const Constants*>& lists);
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
