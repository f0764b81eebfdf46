#pragma once

#include "grammar/negation.h"

namespace fresco::grammar {

/// Splits a set of schemas into cases at its alternatives and negations, as for a disjunctive normal form. A set that
/// has neither is *plain*.
class Cases {
 public:
  struct Split {
    SchemaId at;  ///< The choice or the negation that was split. Errors name its path.
    /// A value fits the set if it fits any of these. They may have to be split further.
    std::vector<SchemaSet> cases;
  };

  Cases(SchemaSets& sets, Overlap& overlap) : sets_(sets), overlap_(overlap), negation_(sets, overlap) {}

  /// Splits the set once, or returns null if it is plain.
  const Split* split(const SchemaSet& set);

 private:
  Split split_choice(const SchemaSet& set, SchemaId choice);
  SchemaSet narrowed_to_objects(SchemaSet rest, SchemaId choice);
  Split split_negations(const SchemaSet& set, const std::vector<SchemaId>& negations);
  [[nodiscard]] bool is_plain(const SchemaSet& set) const;

  SchemaSets& sets_;
  Overlap& overlap_;
  Negation negation_;
  std::map<SchemaSet, Split> splits_;
};

}  // namespace fresco::grammar
