#include "grammar/cases.h"

#include <algorithm>

#include "grammar/memoize.h"

namespace fresco::grammar {
namespace {

/// Both sets must be sorted.
SchemaSet difference(const SchemaSet& set, const SchemaSet& removed) {
  SchemaSet rest;
  std::ranges::set_difference(set, removed, std::back_inserter(rest));
  return rest;
}

}  // namespace

bool Cases::is_plain(const SchemaSet& set) const {
  return std::ranges::none_of(sets_.each(set),
                              [](const Schema& schema) { return schema.negated || !schema.alternatives.empty(); });
}

// The order matters. The negations from `not` and `if` are split first, because they prune the choices. Those of rivals
// are split last, because their ways depend on all the keys that the set names.
const Cases::Split* Cases::split(const SchemaSet& set) {
  if (is_plain(set)) return nullptr;
  return &memoize(splits_, set, [&] {
    std::vector<SchemaId> negations;
    std::vector<SchemaId> choices;
    std::vector<SchemaId> rivals;
    for (const SchemaId id : set) {
      const Schema& schema = sets_[id];
      if (schema.negates_rival) {
        rivals.push_back(id);
      } else if (schema.negated) {
        negations.push_back(id);
      }
      if (!schema.alternatives.empty()) choices.push_back(id);
    }
    if (!negations.empty()) return split_negations(set, negations);
    return choices.empty() ? split_negations(set, rivals) : split_choice(set, choices.front());
  });
}

// A `oneOf` is an `anyOf` in which each alternative negates those that it overlaps.
Cases::Split Cases::split_choice(const SchemaSet& set, SchemaId choice) {
  const Schema& schema = sets_[choice];
  sets_.effort().move_to(schema.path);
  SchemaSet rest = difference(set, {choice});
  if (schema.exclusive) rest = narrowed_to_objects(std::move(rest), choice);
  const bool splits_again = !is_plain(rest);
  // Pydantic and OpenAPI find the alternative by its tag, so they need the tag even where it has a default.
  const std::optional<std::string>& tag = schema.discriminator;
  const SchemaId has_tag = tag ? sets_.derive(choice, {.required = {*tag}}) : kAnyValue;

  Split split{choice};
  for (int index = 0; index < std::ssize(schema.alternatives); ++index) {
    const SchemaId alternative = schema.alternatives[index];
    SchemaSet option = sets_.set_of({alternative}, rest);
    if (tag && overlap_.has_tag(alternative, *tag)) option = sets_.set_of({has_tag}, std::move(option));
    if (splits_again && overlap_.possible_types(option) == 0) continue;
    if (schema.exclusive) {
      std::vector<SchemaId> negations;
      for (const SchemaId rival : overlap_.rivals(option, choice, index)) {
        negations.push_back(negation_.negation_of(rival, choice, true));
      }
      option = sets_.set_of(negations, std::move(option));
    }
    split.cases.push_back(std::move(option));
  }
  return split;
}

/// Alternatives often describe objects and leave `type` out. A value of any other type then fits two of them, and so
/// breaks the `oneOf`. Narrowing the set to objects at once saves comparing every pair of alternatives.
SchemaSet Cases::narrowed_to_objects(SchemaSet rest, SchemaId choice) {
  if (overlap_.stated_types(rest) == kObject) return rest;
  const SchemaId no_object = sets_.derive(choice, {.types = kAnyType & ~Types{kObject}});
  const SchemaSet other_values = sets_.set_of({no_object}, rest);
  int fitting = 0;
  for (const SchemaId alternative : sets_[choice].alternatives) {
    if (overlap_.stated_types(sets_.set_of({alternative})) != kAnyType) continue;
    const SchemaId negation = negation_.negation_of(alternative, choice, true);
    const bool always_fits = negation_.ways(other_values, negation).empty();
    if (always_fits) fitting += 1;
    if (fitting == 2) return sets_.set_of({sets_.derive(choice, {.types = kObject})}, std::move(rest));
  }
  return rest;
}

// Most negations can be met in only one way, and all of those are settled together. The set splits into several cases
// only when no such negation is left.
Cases::Split Cases::split_negations(const SchemaSet& set, const std::vector<SchemaId>& negations) {
  const SchemaSet rest = difference(set, negations);
  std::vector<SchemaId> settled;
  std::vector<SchemaId> open;
  for (const SchemaId negation : negations) {
    const std::vector<SchemaId>& ways = negation_.ways(rest, negation);
    if (ways.empty()) return {negation};  // no value fits, so there are no cases
    if (ways.size() == 1) {
      settled.push_back(ways.front());
    } else {
      open.push_back(negation);
    }
  }
  const SchemaId first = negations.front();
  if (!settled.empty()) return {first, {sets_.set_of(settled, sets_.set_of(open, rest))}};

  Split split{first};
  const SchemaSet others = difference(set, {first});
  for (const SchemaId way : negation_.ways(rest, first)) split.cases.push_back(sets_.set_of({way}, others));
  return split;
}

}  // namespace fresco::grammar
