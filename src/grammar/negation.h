#pragma once

#include <map>
#include <tuple>

#include "grammar/overlap.h"

namespace fresco::grammar {

/// Turns "must not fit this schema" into a list of *ways* to break that schema: a required key is missing, a number is
/// too small, and so on. Each way is an ordinary schema. A way that no schema can express has a `refusal`, so that
/// nothing is dropped silently.
///
/// One kind of way is left out. To differ from another alternative of a `oneOf`, an object with `properties` uses only
/// the keys that it names. So if that alternative requires some other key, the object simply goes without it.
class Negation {
 public:
  Negation(SchemaSets& sets, Overlap& overlap) : sets_(sets), overlap_(overlap) {}

  /// The schema of the values that do not fit `schema`. Errors name the path of `origin`.
  SchemaId negation_of(SchemaId schema, SchemaId origin, bool is_rival);

  /// The ways in which a value of `set` can break the schema that `negation` negates. Fitting any one of them is
  /// enough. The list is just `kAnyValue` if every value of the set breaks it.
  const std::vector<SchemaId>& ways(const SchemaSet& set, SchemaId negation);

 private:
  class Search;

  SchemaSets& sets_;
  Overlap& overlap_;
  int depth_ = 0;  // how many searches are running inside each other
  std::map<std::tuple<SchemaId, std::string, bool>, SchemaId> negations_;
  std::map<std::pair<SchemaSet, SchemaId>, std::vector<SchemaId>> ways_;
};

}  // namespace fresco::grammar
