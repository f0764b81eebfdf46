#pragma once

#include <map>
#include <tuple>

#include "grammar/overlap.h"

namespace fresco::grammar {

/// Turns "must not fit this schema" into the ways to break it: a required key is missing, a number is too small, and
/// so on. Each way is an ordinary schema. A way that no schema can state has a `refusal`, so nothing is dropped
/// silently.
///
/// One kind of way is left out. To differ from another alternative of a `oneOf`, an object with `properties` uses only
/// the keys that it names. So if that alternative requires some other key, the object just goes without it.
class Negation {
 public:
  Negation(SchemaSets& sets, Overlap& overlap) : sets_(sets), overlap_(overlap) {}

  /// The schema of the values that do not fit `schema`. Errors name the place of `origin`.
  SchemaId negation_of(SchemaId schema, SchemaId origin, bool is_rival);

  /// A value of `set` that fits any of these fits the `negation`. `kAnyValue` alone says that all its values do.
  const std::vector<SchemaId>& ways(const SchemaSet& set, SchemaId negation);

 private:
  class Search;

  SchemaSets& sets_;
  Overlap& overlap_;
  int depth_ = 0;  // of searches within each other
  std::map<std::tuple<SchemaId, std::string, bool>, SchemaId> negations_;
  std::map<std::pair<SchemaSet, SchemaId>, std::vector<SchemaId>> ways_;
};

}  // namespace fresco::grammar
