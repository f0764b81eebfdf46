// A value may have to fit several schemas at once, through `allOf`, `$ref` or the keywords beside an `anyOf`. So what
// is compiled is a set of schemas: first split at its alternatives, and then type by type, with the keywords merged.
#include "grammar/schema_compiler.h"

#include <algorithm>
#include <ranges>
#include <set>
#include <unordered_map>

#include "base/text.h"
#include "grammar/remember.h"

namespace fresco::grammar {
namespace {

/// Of schemas within schemas, which bounds the stack.
constexpr int kMaxNesting = 512;
constexpr std::size_t kStepsPerSet = 8;

/// Sorted, and with all that `all_of` leads to.
using SchemaSet = std::vector<SchemaId>;

struct Compiled {
  RuleId rule = kNever;
  SchemaId dead_end = kRoot;  ///< If nothing fits, the innermost schema that is to blame.
};

struct Property {
  std::string name;
  std::vector<SchemaId> schemas;
  bool required = false;
};

/// The keywords of a set of schemas for an object, merged.
struct Shape {
  std::vector<Property> properties;
  std::vector<SchemaId> other_values;
  std::optional<RuleId> other_key;
};

class Compiler {
 public:
  Compiler(const Schemas& schemas, Notation& notation)
      : schemas_(schemas), notation_(notation), rules_(notation.rules()), effort_(rules_.effort()) {}

  RuleId compile() {
    const Compiled root = value(set_of({kRoot}), 0);
    if (root.rule == kNever) reject(root.dead_end, "allows no value that fresco can write; loosen it");
    return root.rule;
  }

 private:
  class Nested {
   public:
    Nested(Compiler& compiler, SchemaId schema) : nesting_(compiler.nesting_) {
      if (++nesting_ <= kMaxNesting) return;
      compiler.reject(schema, fmt::format("refers to itself, or nests more than {} schemas; flatten it", kMaxNesting));
    }
    Nested(const Nested&) = delete;
    Nested& operator=(const Nested&) = delete;
    ~Nested() { --nesting_; }

   private:
    int& nesting_;
  };

  [[noreturn]] void reject(SchemaId schema, std::string_view problem) {
    effort_.move_to(schemas_[schema].path);
    effort_.reject(problem);
  }

  [[nodiscard]] auto each(const SchemaSet& set) const {
    return std::views::transform(set, [this](SchemaId id) -> const Schema& { return schemas_[id]; });
  }

  /// A schema counts as gathered only after its parts, so that a cycle runs into the limit on nesting.
  void gather(SchemaId schema, std::set<SchemaId>& gathered) {
    effort_.spend(2);
    if (gathered.contains(schema)) return;
    const Nested nested(*this, schema);
    for (const SchemaId part : schemas_[schema].all_of) gather(part, gathered);
    gathered.insert(schema);
  }

  SchemaSet set_of(const std::vector<SchemaId>& added, SchemaSet set = {}) {
    effort_.spend(kStepsPerSet + set.size());
    std::set<SchemaId> gathered;
    for (const SchemaId schema : added) gather(schema, gathered);
    std::ranges::copy_if(gathered, std::back_inserter(set), [&](SchemaId schema) { return schemas_[schema].binds; });
    std::ranges::sort(set);
    set.erase(std::ranges::unique(set).begin(), set.end());
    return set;
  }

  /// Takes a schema with alternatives out of the set, if it has one.
  std::optional<SchemaId> take_choice(SchemaSet& set) const {
    const auto found = std::ranges::find_if(set, [&](SchemaId id) { return !schemas_[id].alternatives.empty(); });
    if (found == set.end()) return {};
    const SchemaId choice = *found;
    set.erase(found);
    return choice;
  }

  [[nodiscard]] Types types_of(const SchemaSet& set) const {
    Types types = kAnyType;
    for (const Schema& schema : each(set)) types &= schema.types;
    return types;
  }

  /// `depth` counts the arrays and objects around it.
  Compiled value(const SchemaSet& set, int depth) {
    const SchemaId place = set.empty() ? kRoot : set.back();
    const Types types = types_of(set);
    if (types == 0) return {kNever, place};
    const bool nests = (types & (kArray | kObject)) != 0;
    return remember(values_, {set, nests ? depth : 0}, [&] {
      const Nested nested(*this, place);
      SchemaSet rest = set;
      if (const std::optional<SchemaId> choice = take_choice(rest))
        return Compiled{any_of(*choice, rest, depth), *choice};
      effort_.move_to(schemas_[place].path);
      Compiled compiled{kNever, place};
      const auto has = [&](Type type) { return (types & type) != 0; };
      const bool may_nest = depth < kMaxValueDepth;
      compiled.rule =
          rules_.choice({has(kNull) ? rules_.literal("null") : kNever, has(kFalse) ? rules_.literal("false") : kNever,
                         has(kTrue) ? rules_.literal("true") : kNever, has(kNumber) ? number(set) : kNever,
                         has(kString) ? remember(strings_, set, [&] { return string(set); }) : kNever,
                         has(kArray) && may_nest ? array(set, depth + 1, compiled.dead_end) : kNever,
                         has(kObject) && may_nest ? object(set, depth + 1, compiled.dead_end) : kNever});
      return compiled;
    });
  }

  RuleId any_of(SchemaId choice, const SchemaSet& rest, int depth) {
    const std::vector<SchemaId>& alternatives = schemas_[choice].alternatives;
    std::vector<RuleId> options;
    for (const SchemaId alternative : alternatives) {
      for (std::size_t i = 0; i < options.size() && schemas_[choice].exclusive; ++i) {
        if (value(set_of({alternatives[i], alternative}, rest), depth).rule == kNever) continue;
        reject(choice, "has alternatives that one value can both fit; use anyOf, or tell them apart by a constant");
      }
      options.push_back(value(set_of({alternative}, rest), depth).rule);
    }
    return rules_.choice(std::move(options));
  }

  RuleId number(const SchemaSet& set) {
    Numbers numbers;
    for (const Schema& schema : each(set)) numbers.narrow_to(schema.numbers);
    return notation_.number(numbers);
  }

  /// The strings that fit, but for their `length`. Nothing if that is all that is asked.
  std::optional<Dfa> texts_of(const SchemaSet& set, Count& length) {
    std::optional<Dfa> texts;
    const auto narrow_to = [&](const Dfa& more) {
      effort_.spend(more.states.size());
      texts = texts ? both(*texts, more, effort_) : more;
    };
    for (const Schema& schema : each(set)) {
      length = length.within(schema.length);
      if (schema.text) narrow_to(one_of({to_code_points(*schema.text)}, effort_));
      for (const auto& pattern : schema.patterns) narrow_to(*pattern);
    }
    return texts;
  }

  RuleId string(const SchemaSet& set) {
    for (const Schema& constant : each(set)) {
      if (!constant.text) continue;
      const std::u32string text = to_code_points(*constant.text);
      const bool fits = std::ranges::all_of(each(set), [&](const Schema& schema) {
        effort_.spend((1 + schema.patterns.size()) * text.size() / 4);
        return (!schema.text || schema.text == constant.text) && schema.length.least <= std::ssize(text) &&
               schema.length.most >= std::ssize(text) &&
               std::ranges::all_of(schema.patterns, [&](const auto& pattern) { return pattern->matches(text); });
      });
      return fits ? notation_.exact_string(*constant.text) : kNever;
    }
    Count length;
    std::optional<Dfa> texts = texts_of(set, length);
    if (!texts) return notation_.any_string(length);
    if (length.least > 0) texts = both(*texts, of_length({length.least}, effort_), effort_);
    return notation_.string_in(*texts, length.most);
  }

  /// As `string`, where the result has to be combined further.
  Dfa names_of(SchemaSet set) {
    if ((types_of(set) & kString) == 0) return {};
    if (const std::optional<SchemaId> choice = take_choice(set)) {
      const Nested nested(*this, *choice);
      if (schemas_[*choice].exclusive) reject(*choice, "cannot be enforced on names; use anyOf");
      Dfa names;
      for (const SchemaId option : schemas_[*choice].alternatives)
        names = either(names, names_of(set_of({option}, set)), effort_);
      return names;
    }
    Count length;
    const std::optional<Dfa> texts = texts_of(set, length);
    return texts ? both(*texts, of_length(length, effort_), effort_) : of_length(length, effort_);
  }

  RuleId spaced(std::string_view punctuation) {
    return rules_.sequence({rules_.literal(punctuation), notation_.space()});
  }

  /// A value and the space after it. If it is `needed` and nothing fits, it takes the blame.
  RuleId inner_value(const std::vector<SchemaId>& schemas, int depth, bool needed, SchemaId& dead_end) {
    const Compiled inner = value(set_of(schemas), depth);
    if (needed && inner.rule == kNever && inner.dead_end > kRoot) dead_end = inner.dead_end;
    return rules_.sequence({inner.rule, notation_.space()});
  }

  // Arrays and objects are built from their end: `from_here` starts with an element, and `after` follows one.

  RuleId array(const SchemaSet& set, int depth, SchemaId& dead_end) {
    Count count;
    int listed = 0;
    for (const Schema& schema : each(set)) {
      count = count.within(schema.items);
      listed = std::max(listed, static_cast<int>(schema.first_items.size()));
    }
    if (count.least > count.most) return kNever;
    const auto item = [&](int index) {
      std::vector<SchemaId> schemas;
      for (const Schema& schema : each(set)) {
        schemas.push_back(index < std::ssize(schema.first_items) ? schema.first_items[index] : schema.other_items);
      }
      return inner_value(schemas, depth, index < count.least, dead_end);
    };
    const RuleId comma = spaced(",");
    const auto close_at = [&](int items) { return items >= count.least ? rules_.literal("]") : kNever; };
    listed = std::min(listed, count.most);
    RuleId from_here = kNever;
    if (listed < count.most) {
      const RuleId other = item(listed);
      const Count more{std::max(count.least - listed - 1, 0),
                       count.most == kUnbounded ? kUnbounded : count.most - listed - 1};
      from_here = rules_.sequence({other, rules_.repeat(rules_.sequence({comma, other}), more), rules_.literal("]")});
    }
    for (int index = listed; index-- > 0;) {
      const RuleId after = rules_.choice({close_at(index + 1), rules_.sequence({comma, from_here})});
      from_here = rules_.sequence({item(index), after});
    }
    return rules_.sequence({spaced("["), rules_.choice({close_at(0), from_here})});
  }

  Shape shape_of(const SchemaSet& set) {
    Shape shape;
    std::unordered_map<std::string_view, std::size_t> places;
    const auto property = [&](const std::string& name) -> Property& {
      effort_.spend(kStepsPerSet + set.size() + name.size() / 4);
      const auto [entry, is_new] = places.try_emplace(name, shape.properties.size());
      if (is_new) shape.properties.push_back({name, shape.other_values});
      return shape.properties[entry->second];
    };
    std::vector<SchemaId> name_schemas;
    for (const Schema& schema : each(set)) {
      shape.other_values.push_back(schema.other_properties);
      name_schemas.push_back(schema.property_names);
    }
    for (std::size_t i = 0; i < set.size(); ++i) {
      for (const auto& [name, schema] : schemas_[set[i]].properties) property(name).schemas[i] = schema;
    }
    for (const Schema& schema : each(set)) {
      for (const std::string& name : schema.required) property(name).required = true;
    }
    if (notation_.sorts_keys()) {
      std::ranges::stable_sort(shape.properties, {}, [](const Property& each) { return lower_case(each.name); });
    }

    const Dfa names = names_of(set_of(name_schemas));
    std::vector<std::u32string> declared;
    for (Property& each : shape.properties) {
      if (!names.matches(declared.emplace_back(to_code_points(each.name)))) each.schemas.push_back(kNoValue);
    }
    if (types_of(set_of(shape.other_values)) != 0) {
      shape.other_key = notation_.key_in(without(names, one_of(std::move(declared), effort_), effort_));
    }
    return shape;
  }

  RuleId object(const SchemaSet& set, int depth, SchemaId& dead_end) {
    const Shape& shape = remember(shapes_, set, [&] { return shape_of(set); });
    const RuleId colon = rules_.sequence({notation_.space(), spaced(":")});
    const RuleId comma = spaced(",");
    RuleId close = rules_.literal("}");
    RuleId from_here = kNever;
    if (shape.other_key) {
      const RuleId other =
          rules_.sequence({*shape.other_key, colon, inner_value(shape.other_values, depth, false, dead_end)});
      from_here = rules_.sequence({other, rules_.repeat(rules_.sequence({comma, other}), {}), close});
    }
    for (const auto& [name, schemas, required] : std::views::reverse(shape.properties)) {
      const RuleId after = rules_.choice({close, rules_.sequence({comma, from_here})});
      const RuleId member =
          rules_.sequence({notation_.exact_key(name), colon, inner_value(schemas, depth, required, dead_end), after});
      if (required && member == kNever) return kNever;
      from_here = rules_.choice({member, required ? kNever : from_here});
      if (required) close = kNever;
    }
    return rules_.sequence({spaced("{"), rules_.choice({close, from_here})});
  }

  const Schemas& schemas_;
  Notation& notation_;
  Rules& rules_;
  Effort& effort_;
  int nesting_ = 0;
  std::map<std::pair<SchemaSet, int>, Compiled> values_;
  std::map<SchemaSet, RuleId> strings_;
  std::map<SchemaSet, Shape> shapes_;
};

}  // namespace

RuleId compile_schema(const Schemas& schemas, Notation& notation) { return Compiler(schemas, notation).compile(); }

}  // namespace fresco::grammar
