#include "grammar/overlap.h"

#include <algorithm>
#include <numeric>

#include "grammar/memoize.h"

namespace fresco::grammar {
namespace {

/// The test looks no deeper into arrays and objects than this, so that it ends on a recursive schema.
constexpr int kMaxSearchDepth = 8;
constexpr std::size_t kStepsPerConstant = 4;

/// If the schema allows exactly one scalar, this gives a canonical text for it. Equal scalars have equal texts.
std::optional<std::string> only_value_of(const Schema& schema) {
  if (schema.text) return '"' + *schema.text;
  if (schema.types == kNumber && schema.numbers.low.value == schema.numbers.high.value) {
    return fmt::format("{:a}", schema.numbers.low.value + 0);  // adding 0 drops a zero's sign
  }
  if (schema.types == kNull) return "null";
  if (schema.types == kFalse) return "false";
  if (schema.types == kTrue) return "true";
  return {};
}

}  // namespace

Types Overlap::stated_types(const SchemaSet& set) {
  Types types = kAnyType;
  for (const SchemaId schema : set) types &= stated_types(schema);
  return types;
}

Types Overlap::stated_types(SchemaId schema) {
  const std::vector<SchemaId>& alternatives = sets_[schema].alternatives;
  if (alternatives.empty()) return sets_[schema].types;
  return memoize(stated_types_, schema, [&] {
    const SchemaSets::Nested nested(sets_, schema);
    Types types = 0;
    for (const SchemaId alternative : alternatives) {
      const Schema& own = sets_[alternative];
      const bool is_plain = own.all_of.empty() && own.alternatives.empty();
      types |= is_plain ? own.types : stated_types(sets_.sure_set_of({alternative}));
    }
    return types;
  });
}

Types Overlap::possible_types(const SchemaSet& set, int depth) {
  const Types stated = stated_types(set);
  if (stated == 0 || depth > kMaxSearchDepth) return stated;
  return memoize(possible_types_, set, [&] {
    std::vector<const ConstantList*> lists;
    for (const SchemaId schema : set) {
      if (const Constants& constants = constants_of(schema, {})) lists.push_back(&*constants);
    }
    if (!lists.empty()) return stated & types_of_constants(set, lists);

    Types types = stated;
    for (const Type type : {kNumber, kString}) {
      if ((types & type) != 0 && !allows_scalar(set, type)) types &= ~Types{type};
    }
    if ((types & kArray) != 0 && !allows_array(set, depth)) types &= ~Types{kArray};
    if ((types & kObject) != 0 && !allows_object(set, depth)) types &= ~Types{kObject};
    return types;
  });
}

/// The types of those constants that are in all the lists, and that fit the rest of the set.
Types Overlap::types_of_constants(const SchemaSet& set, const std::vector<const ConstantList*>& lists) {
  const auto size = [](const ConstantList* list) { return list->size(); };
  Types types = 0;
  const ConstantList& shortest = *std::ranges::min(lists, {}, size);
  for (const auto& [text, constant] : shortest) {
    sets_.effort().spend(lists.size());
    const Types type = sets_[constant].types;
    if ((types & type) == type) continue;
    if (!std::ranges::all_of(lists, [&](const ConstantList* list) { return list->contains(text); })) continue;
    if (allows_scalar(sets_.sure_set_of({constant}, set), type)) types |= type;
  }
  return types;
}

bool Overlap::allows_scalar(const SchemaSet& set, Types type) {
  if (type == kNumber) return !sets_.numbers_of(set).is_plainly_empty();
  if (type != kString) return true;
  const Strings strings = sets_.strings_of(set);
  if (strings.length.least > strings.length.most) return false;
  return memoize(patterns_meet_, strings.patterns, [&] { return !sets_.matches_of(strings).states.empty(); });
}

bool Overlap::allows_array(const SchemaSet& set, int depth) {
  const auto [count, listed] = sets_.items_of(set);
  if (count.least > count.most) return false;
  for (int index = 0; index < count.least && index <= listed; ++index) {
    if (possible_types(sets_.sure_set_of(sets_.item_schemas(set, index)), depth + 1) == 0) return false;
  }
  return true;
}

bool Overlap::allows_object(const SchemaSet& set, int depth) {
  std::set<std::string_view> required;
  for (const Schema& schema : sets_.each(set)) {
    sets_.effort().spend(schema.required.size());
    required.insert(schema.required.begin(), schema.required.end());
  }
  const Count count = sets_.members_of(set).within({static_cast<int>(required.size())});
  if (count.least > count.most) return false;
  return std::ranges::all_of(required, [&](std::string_view key) {
    return possible_types(sets_.sure_set_of(sets_.value_schemas(set, key)), depth + 1) != 0;
  });
}

bool Overlap::has_tag(SchemaId schema, const std::string& key) {
  const Constants& constants = constants_of(schema, key);
  return constants && !constants->empty();
}

const Overlap::Constants& Overlap::constants_of(SchemaId schema, const Spot& spot) {
  sets_.effort().spend(kStepsPerConstant);
  return memoize(constants_, {schema, spot}, [&] { return find_constants(schema, spot); });
}

/// The list of any one part of a schema will do. The other parts could only shorten it, and a list that is too long is
/// safe.
Overlap::Constants Overlap::find_constants(SchemaId schema, const Spot& spot) {
  const SchemaSets::Nested nested(sets_, schema);
  const auto copy_of = [&](const Constants& constants) {
    if (constants) sets_.effort().spend(kStepsPerConstant * constants->size());
    return constants;
  };
  const Schema& own = sets_[schema];
  if (own.types == 0) return Constants(std::in_place);
  if (spot) {
    for (const SchemaId value : sets_.value_schemas({schema}, *spot)) {
      if (const Constants& constants = constants_of(value, {})) return copy_of(constants);
    }
  } else if (std::optional<std::string> text = only_value_of(own)) {
    return Constants({{std::move(*text), schema}});
  }
  for (const SchemaId part : own.all_of) {
    if (sets_[part].advisory) continue;
    if (const Constants& constants = constants_of(part, spot)) return copy_of(constants);
  }
  if (own.alternatives.empty()) return {};

  Constants all(std::in_place);
  for (const SchemaId alternative : own.alternatives) {
    Constants constants = copy_of(constants_of(alternative, spot));
    if (!constants) return {};
    all->merge(*constants);
  }
  return all;
}

/// The key that best tells the alternatives apart: the discriminator, or else the key with the most different
/// constants.
Overlap::Spot Overlap::best_tag(SchemaId choice) {
  if (sets_[choice].discriminator) return sets_[choice].discriminator;
  std::map<std::string_view, std::set<std::string_view>> tags;
  for (const SchemaId alternative : sets_[choice].alternatives) {
    const SchemaSet set = sets_.sure_set_of({alternative});
    for (const Schema& part : sets_.each(set)) {
      for (const auto& [key, value] : part.properties) {
        const Constants& constants = constants_of(value, {});
        if (constants && !constants->empty()) tags[key].insert(constants->begin()->first);
      }
    }
  }
  if (tags.empty()) return {};
  const auto best = std::ranges::max_element(tags, {}, [](const auto& tag) { return tag.second.size(); });
  return std::string(best->first);
}

Overlap::Index Overlap::index_of(SchemaId choice, const Spot& spot) {
  Index index{spot};
  const std::vector<SchemaId>& alternatives = sets_[choice].alternatives;
  for (int position = 0; position < std::ssize(alternatives); ++position) {
    const Constants& constants = constants_of(alternatives[position], spot);
    if (!constants) {
      index.unlisted.push_back(position);
      continue;
    }
    sets_.effort().spend(kStepsPerConstant * constants->size());
    for (const std::string& text : std::views::keys(*constants)) index.by_constant[text].push_back(position);
  }
  return index;
}

bool Overlap::requires_tag(const SchemaSet& set, const Spot& tag) {
  const auto requires_it = [&](const Schema& schema) { return std::ranges::count(schema.required, tag) > 0; };
  return tag && stated_types(set) == kObject && std::ranges::any_of(sets_.each(set), requires_it);
}

std::vector<SchemaId> Overlap::rivals(const SchemaSet& set, SchemaId choice, int index) {
  const std::vector<SchemaId>& alternatives = sets_[choice].alternatives;
  const Indices& indices =
      memoize(indices_, choice, [&] { return Indices{index_of(choice, {}), index_of(choice, best_tag(choice))}; });
  const Index& lookup = requires_tag(set, indices.by_tag.spot) ? indices.by_tag : indices.by_value;

  std::vector<int> candidates;
  if (const Constants& constants = constants_of(alternatives[index], lookup.spot)) {
    candidates = lookup.unlisted;
    for (const std::string& text : std::views::keys(*constants)) {
      const std::vector<int>& sharing = lookup.by_constant.at(text);
      sets_.effort().spend(sharing.size());
      candidates.insert(candidates.end(), sharing.begin(), sharing.end());
    }
    std::ranges::sort(candidates);
    candidates.erase(std::ranges::unique(candidates).begin(), candidates.end());
  } else {
    candidates.resize(alternatives.size());
    std::iota(candidates.begin(), candidates.end(), 0);
  }

  std::vector<SchemaId> rivals;
  for (const int other : candidates) {
    if (other != index && shared_types(set, alternatives[other]) != 0) rivals.push_back(alternatives[other]);
  }
  return rivals;
}

}  // namespace fresco::grammar
