#include "grammar/schema_set.h"

#include <algorithm>
#include <unordered_set>

#include "base/text.h"
#include "grammar/memoize.h"
#include "grammar/step_costs.h"

namespace fresco::grammar {
namespace {

constexpr std::size_t kStepsPerSet = 8;
constexpr std::size_t kStepsPerLookup = 2;
/// A pattern seldom reads a whole key before it fails, so this is cheaper than `kTransitionsPerStep`.
constexpr std::size_t kKeyBytesMatchedPerStep = 8;

/// Bounds that no length fits.
constexpr Count kNoLength{1, 0};

}  // namespace

SchemaSets::Nested::Nested(SchemaSets& sets, SchemaId schema) : nesting_(sets.nesting_) {
  if (++nesting_ <= kMaxNesting) return;
  sets.reject(schema, fmt::format("refers to itself, or nests more than {} schemas; flatten it", kMaxNesting));
}

void SchemaSets::reject(SchemaId schema, std::string_view problem) const {
  effort_.move_to((*this)[schema].path);
  effort_.reject(problem);
}

SchemaId SchemaSets::derive(SchemaId origin, Schema schema) {
  schema.path = (*this)[origin].path;
  schema.constrains = true;
  effort_.move_to(schema.path);
  effort_.spend(kStepsPerSchema);
  derived_.push_back(std::move(schema));
  return static_cast<SchemaId>(document_.size() + derived_.size()) - 1;
}

SchemaSet SchemaSets::set_of(const std::vector<SchemaId>& added, SchemaSet set) {
  return gather_all(added, std::move(set), true);
}

SchemaSet SchemaSets::sure_set_of(const std::vector<SchemaId>& added, SchemaSet set) {
  return gather_all(added, std::move(set), false);
}

SchemaSet SchemaSets::gather_all(const std::vector<SchemaId>& added, SchemaSet set, bool with_advisory) {
  effort_.spend(kStepsPerSet + set.size());
  std::set<SchemaId> gathered;
  for (const SchemaId schema : added) gather(schema, with_advisory, gathered);
  std::ranges::copy_if(gathered, std::back_inserter(set), [&](SchemaId schema) { return (*this)[schema].constrains; });
  std::ranges::sort(set);
  set.erase(std::ranges::unique(set).begin(), set.end());
  return set;
}

/// A schema counts as gathered only after its parts do, so that a cycle of references runs into the limit on nesting.
void SchemaSets::gather(SchemaId schema, bool with_advisory, std::set<SchemaId>& gathered) {
  effort_.spend(kStepsPerLookup);
  if (gathered.contains(schema) || ((*this)[schema].advisory && !with_advisory)) return;
  const Nested nested(*this, schema);
  for (const SchemaId part : (*this)[schema].all_of) gather(part, with_advisory, gathered);
  gathered.insert(schema);
}

Types SchemaSets::types_of(const SchemaSet& set) const {
  Types types = kAnyType;
  for (const Schema& schema : each(set)) types &= schema.types;
  return types;
}

Numbers SchemaSets::numbers_of(const SchemaSet& set) const {
  Numbers numbers;
  for (const Schema& schema : each(set)) numbers.narrow_to(schema.numbers);
  return numbers;
}

Strings SchemaSets::strings_of(const SchemaSet& set) const {
  Strings strings;
  for (const Schema& schema : each(set)) {
    strings.length = strings.length.within(schema.length);
    for (const Pattern& pattern : schema.patterns) strings.patterns.insert(pattern.get());
    const std::optional<std::string>& constant = schema.text;
    if (!constant) continue;
    effort_.spend(constant->size() / kBytesHashedPerStep);
    if (strings.constant && strings.constant != *constant) return {kNoLength};
    strings.constant = *constant;
  }
  if (!strings.constant) return strings;

  const std::u32string text = to_code_points(*strings.constant);
  effort_.spend((1 + strings.patterns.size()) * text.size() / kTransitionsPerStep);
  const auto length = static_cast<int>(text.size());
  const bool matches = std::ranges::all_of(strings.patterns, [&](const Dfa* each) { return each->matches(text); });
  return {matches ? strings.length.within({length, length}) : kNoLength, strings.constant};
}

Dfa SchemaSets::matches_of(const Strings& strings) const {
  if (strings.patterns.empty()) return of_length({}, effort_);
  Dfa texts = **strings.patterns.begin();
  effort_.spend(texts.states.size());
  for (const Dfa* pattern : std::views::drop(strings.patterns, 1)) texts = intersect(texts, *pattern, effort_);
  return texts;
}

Items SchemaSets::items_of(const SchemaSet& set) const {
  Items items;
  for (const Schema& schema : each(set)) {
    items.count = items.count.within(schema.items);
    items.listed = std::max(items.listed, static_cast<int>(schema.first_items.size()));
  }
  return items;
}

std::vector<SchemaId> SchemaSets::item_schemas(const SchemaSet& set, int index) const {
  std::vector<SchemaId> schemas;
  for (const Schema& schema : each(set)) {
    schemas.push_back(index < std::ssize(schema.first_items) ? schema.first_items[index] : schema.other_items);
  }
  return schemas;
}

Count SchemaSets::members_of(const SchemaSet& set) const {
  Count count;
  for (const Schema& schema : each(set)) count = count.within(schema.members);
  return count;
}

std::vector<std::string_view> SchemaSets::keys_of(const SchemaSet& set) const {
  std::vector<std::string_view> keys;
  std::unordered_set<std::string_view> known;
  const auto add = [&](std::string_view key) {
    effort_.spend(kStepsPerLookup + key.size() / kBytesHashedPerStep);
    if (known.insert(key).second) keys.push_back(key);
  };
  for (const Schema& schema : each(set)) {
    for (const std::string& key : std::views::keys(schema.properties)) add(key);
  }
  for (const Schema& schema : each(set)) {
    for (const std::string& key : schema.required) add(key);
    for (const auto& [key, needed] : schema.dependencies) {
      add(key);
      add(needed);
    }
  }
  return keys;
}

std::vector<SchemaId> SchemaSets::value_schemas(const SchemaSet& set, std::string_view key) {
  const std::u32string text = to_code_points(key);
  std::vector<SchemaId> schemas;
  for (const SchemaId id : set) {
    const Schema& schema = (*this)[id];
    effort_.spend((1 + schema.pattern_properties.size()) * (1 + key.size() / kKeyBytesMatchedPerStep));
    const std::size_t before = schemas.size();
    if (const std::optional<SchemaId> declared = property_of(id, key)) schemas.push_back(*declared);
    for (const auto& [pattern, value] : schema.pattern_properties) {
      if (pattern->matches(text)) schemas.push_back(value);
    }
    const bool is_additional = schemas.size() == before;
    if (is_additional && schema.other_properties != kAnyValue) schemas.push_back(schema.other_properties);
  }
  return schemas;
}

std::optional<SchemaId> SchemaSets::property_of(SchemaId schema, std::string_view key) {
  const auto& written = (*this)[schema].properties;
  if (written.empty()) return {};
  const auto& by_key = memoize(properties_, schema, [&] {
    return std::unordered_map<std::string_view, SchemaId>(written.begin(), written.end());
  });
  const auto found = by_key.find(key);
  return found != by_key.end() ? std::optional(found->second) : std::nullopt;
}

}  // namespace fresco::grammar
