// A set of schemas is first split into plain cases, and each of those is compiled type by type.
#include "grammar/schema_compiler.h"

#include <algorithm>
#include <ranges>
#include <unordered_map>

#include "base/text.h"
#include "grammar/cases.h"
#include "grammar/memoize.h"
#include "grammar/regex.h"

namespace fresco::grammar {
namespace {

constexpr Types kContainers = kArray | kObject;

struct Compiled {
  RuleId rule = kNever;
  SchemaId dead_end = kRoot;  ///< If no value fits, the innermost schema that is the cause.
};

/// A set's merged constraints on an object. They do not depend on the depth, so they are computed once.
struct ObjectShape {
  struct Member {
    RuleId key;
    SchemaSet value;
    bool required = false;
  };

  std::vector<Member> declared;
  /// The undeclared members, one for each combination of patterns that a key can match.
  std::vector<Member> others;
  std::vector<std::pair<int, int>> dependencies;
  Count count;
  /// Whether undeclared keys must differ. A JSON parser keeps only one of two equal keys, which matters where
  /// `minProperties` may need two undeclared ones.
  bool others_must_differ = false;
};

class Compiler {
 public:
  Compiler(const Schemas& schemas, Notation& notation)
      : notation_(notation),
        rules_(notation.rules()),
        effort_(rules_.effort()),
        sets_(schemas, effort_),
        overlap_(sets_),
        cases_(sets_, overlap_),
        comma_(spaced(",")),
        colon_(rules_.sequence({notation.space(), spaced(":")})) {}

  RuleId compile() {
    const Compiled root = value(sets_.set_of({kRoot}), 0);
    if (root.rule == kNever) sets_.reject(root.dead_end, "allows no value that fresco can write; loosen it");
    return root.rule;
  }

 private:
  RuleId spaced(std::string_view punctuation) {
    return rules_.sequence({rules_.literal(punctuation), notation_.space()});
  }

  /// The schema whose path errors name: the last one of the set that the user wrote.
  [[nodiscard]] SchemaId place_of(const SchemaSet& set) const {
    for (const SchemaId id : std::views::reverse(set)) {
      if (!sets_.is_derived(id) && !sets_[id].advisory) return id;
    }
    return set.empty() ? kRoot : set.back();
  }

  /// Throws if the set holds a `refusal`. It is called only for a plain set that some value fits.
  void require_writable(const SchemaSet& set) const {
    for (const SchemaId id : set) {
      if (const std::optional<std::string>& refusal = sets_[id].refusal) sets_.reject(id, *refusal);
    }
  }

  /// The rule for the values that fit the set. `depth` counts the arrays and objects around the value.
  Compiled value(const SchemaSet& set, int depth) {
    const SchemaId place = place_of(set);
    const Types types = overlap_.stated_types(set);
    if (types == 0) return {kNever, place};
    const bool nests = (types & kContainers) != 0;
    return memoize(values_, {set, nests ? depth : 0}, [&] {
      const SchemaSets::Nested nested(sets_, place);
      std::vector<RuleId> options;
      if (const Cases::Split* split = cases_.split(set)) {
        for (const SchemaSet& option : split->cases) options.push_back(value(option, depth).rule);
        return Compiled{rules_.choice(std::move(options)), split->at};
      }
      Compiled compiled{kNever, place};
      options.push_back(scalar(set, notation_));
      if (depth < kMaxValueDepth) {
        if ((types & kArray) != 0) options.push_back(array(set, depth + 1, compiled.dead_end));
        if ((types & kObject) != 0) options.push_back(object(set, depth + 1, compiled.dead_end));
      }
      compiled.rule = rules_.choice(std::move(options));
      if (compiled.rule != kNever) require_writable(set);
      return compiled;
    });
  }

  /// The rule for an item or a member's value, with the white space after it. If the value is `needed` and none fits,
  /// it reports the cause in `dead_end`.
  RuleId inner_value(const SchemaSet& set, int depth, bool needed, SchemaId& dead_end) {
    const Compiled inner = value(set, depth);
    if (needed && inner.rule == kNever && inner.dead_end > kRoot) dead_end = inner.dead_end;
    return rules_.sequence({inner.rule, notation_.space()});
  }

  // Scalars.

  RuleId scalar(const SchemaSet& set, Notation& notation) {
    effort_.move_to(sets_[place_of(set)].path);
    const Types types = sets_.types_of(set);
    std::vector<RuleId> options;
    if ((types & kNull) != 0) options.push_back(rules_.literal("null"));
    if ((types & kFalse) != 0) options.push_back(rules_.literal("false"));
    if ((types & kTrue) != 0) options.push_back(rules_.literal("true"));
    if ((types & kNumber) != 0) options.push_back(notation.number(sets_.numbers_of(set)));
    if ((types & kString) != 0) options.push_back(string(sets_.strings_of(set), notation));
    return rules_.choice(std::move(options));
  }

  RuleId string(const Strings& strings, Notation& notation) {
    const auto [least, most] = strings.length;
    if (least > most) return kNever;
    if (strings.constant) return notation.exact_string(*strings.constant);
    return memoize(strings_, {strings, &notation}, [&] {
      if (strings.patterns.empty()) return notation.any_string(strings.length);
      const Dfa texts = sets_.matches_of(strings);
      // The minimum length needs states of the DFA. The maximum does not, because the rule counts its moves.
      if (least == 0) return notation.string_in(texts, most);
      return notation.string_in(intersect(texts, of_length({least}, effort_), effort_), most);
    });
  }

  // Arrays.

  RuleId array(const SchemaSet& set, int depth, SchemaId& dead_end) {
    const Items items = sets_.items_of(set);
    if (items.count.least > items.count.most) return kNever;
    const auto unique = std::ranges::find_if(set, [&](SchemaId id) { return sets_[id].unique_items; });
    const bool must_differ = unique != set.end() && items.count.most > 1;
    const RuleId some = must_differ ? unique_items(set, items, *unique) : any_items(set, items, depth, dead_end);
    const RuleId none = items.count.least == 0 ? kEmpty : kNever;
    return rules_.sequence({spaced("["), rules_.choice({none, some}), rules_.literal("]")});
  }

  /// The rule for one or more items. It is built from the last item to the first.
  RuleId any_items(const SchemaSet& set, const Items& items, int depth, SchemaId& dead_end) {
    const auto [least, most] = items.count;
    const auto item = [&](int index) {
      return inner_value(sets_.set_of(sets_.item_schemas(set, index)), depth, index < least, dead_end);
    };
    const int listed = std::min(items.listed, most);
    RuleId from_here = kNever;
    if (listed < most) {
      const RuleId other = item(listed);
      const int written = listed + 1;
      const Count more{std::max(least - written, 0), most == kUnbounded ? kUnbounded : most - written};
      from_here = rules_.sequence({other, rules_.repeat(rules_.sequence({comma_, other}), more)});
    }
    for (int index = listed; index-- > 0;) {
      const RuleId end = index + 1 >= least ? kEmpty : kNever;
      const RuleId after = rules_.choice({end, rules_.sequence({comma_, from_here})});
      from_here = rules_.sequence({item(index), after});
    }
    return from_here;
  }

  /// The rule for one or more items that all differ. `keyword` is the schema that has `uniqueItems`.
  RuleId unique_items(const SchemaSet& set, const Items& items, SchemaId keyword) {
    if (items.listed > 0) refuse_unique_items(keyword, "a tuple");
    const RuleId item = comparable_value(sets_.set_of(sets_.item_schemas(set, 0)), keyword);
    effort_.move_to(sets_[keyword].path);
    return rules_.distinct({.kinds = {{item, notation_.space()}},
                            .spellings = Notation::scalar_spellings(),
                            .separator = rules_.literal(","),
                            .space = notation_.space(),
                            .count = items.count});
  }

  /// The rule for a scalar, in a notation whose spellings of one value can be listed.
  RuleId comparable_value(const SchemaSet& set, SchemaId keyword) {
    return memoize(comparable_values_, set, [&] {
      const SchemaSets::Nested nested(sets_, place_of(set));
      if (const Cases::Split* split = cases_.split(set)) {
        std::vector<RuleId> options;
        options.reserve(split->cases.size());
        for (const SchemaSet& option : split->cases) options.push_back(comparable_value(option, keyword));
        return rules_.choice(std::move(options));
      }
      if ((sets_.types_of(set) & kContainers) != 0) refuse_unique_items(keyword, "items that may be arrays or objects");
      const RuleId rule = scalar(set, notation_.comparable());
      if (rule != kNever) require_writable(set);
      return rule;
    });
  }

  [[noreturn]] void refuse_unique_items(SchemaId keyword, std::string_view what) const {
    effort_.move_to(sets_[keyword].path + ".uniqueItems");
    effort_.reject(fmt::format("cannot be enforced on {}; give all items a scalar type, or check it yourself", what));
  }

  // Objects.

  RuleId object(const SchemaSet& set, int depth, SchemaId& dead_end) {
    const ObjectShape& shape = memoize(shapes_, set, [&] { return shape_of(set); });
    if (shape.count.least > shape.count.most) return kNever;
    Members::Plan plan{.dependencies = shape.dependencies, .count = shape.count, .separator = comma_};
    bool may_be_empty = shape.count.least == 0;
    for (const auto& [key, value, required] : shape.declared) {
      const RuleId member = rules_.sequence({key, colon_, inner_value(value, depth, required, dead_end)});
      if (required && member == kNever) return kNever;
      plan.declared.push_back({.rule = member, .required = required});
      may_be_empty &= !required;
    }
    std::vector<Distinct::Kind> others;
    others.reserve(shape.others.size());
    for (const ObjectShape::Member& other : shape.others) {
      others.push_back({other.key, rules_.sequence({colon_, inner_value(other.value, depth, false, dead_end)})});
    }

    effort_.move_to(sets_[place_of(set)].path);
    const RuleId some = shape.others_must_differ ? with_unique_others(std::move(plan), std::move(others))
                                                 : with_any_others(std::move(plan), others);
    const RuleId none = may_be_empty ? kEmpty : kNever;
    return rules_.sequence({spaced("{"), rules_.choice({none, some}), rules_.literal("}")});
  }

  RuleId with_any_others(Members::Plan plan, const std::vector<Distinct::Kind>& others) {
    std::vector<RuleId> options;
    options.reserve(others.size());
    for (const auto& [key, tail] : others) options.push_back(rules_.sequence({key, tail}));
    plan.other.rule = rules_.choice(std::move(options));
    return rules_.members(std::move(plan));
  }

  RuleId with_unique_others(Members::Plan plan, std::vector<Distinct::Kind> others) {
    return rules_.members(std::move(plan), {.kinds = std::move(others),
                                            .spellings = notation_.key_spellings(),
                                            .separator = rules_.literal(","),
                                            .space = notation_.space()});
  }

  ObjectShape shape_of(const SchemaSet& set) {
    std::vector<std::string_view> keys = sets_.keys_of(set);
    if (notation_.sorts_keys()) std::ranges::stable_sort(keys, {}, lower_case);
    std::vector<SchemaId> name_schemas;
    for (const Schema& schema : sets_.each(set)) name_schemas.push_back(schema.property_names);
    const Dfa& names = names_of(sets_.set_of(name_schemas));

    ObjectShape shape{.count = sets_.members_of(set)};
    std::unordered_map<std::string_view, int> indices;
    for (const std::string_view key : keys) {
      indices[key] = static_cast<int>(shape.declared.size());
      const bool is_allowed = names.matches(to_code_points(key));
      const RuleId rule = is_allowed ? notation_.exact_key(key) : kNever;
      shape.declared.push_back({rule, sets_.set_of(sets_.value_schemas(set, key))});
    }
    for (const Schema& schema : sets_.each(set)) {
      for (const std::string& key : schema.required) shape.declared[indices.at(key)].required = true;
      for (const auto& [key, needed] : schema.dependencies) {
        shape.dependencies.emplace_back(indices.at(key), indices.at(needed));
      }
    }
    const auto required = std::ranges::count_if(shape.declared, &ObjectShape::Member::required);
    shape.others_must_differ = shape.count.least - required > 1;
    shape.others = other_members(set, names, keys, shape.others_must_differ ? notation_.comparable() : notation_);
    return shape;
  }

  /// The members whose keys are in `names` and are not among the declared `keys`.
  std::vector<ObjectShape::Member> other_members(const SchemaSet& set, const Dfa& names,
                                                 const std::vector<std::string_view>& keys, Notation& notation) {
    std::vector<const Dfa*> patterns;
    // for each pattern, the schema that has it and the schema of its values
    std::vector<std::pair<SchemaId, SchemaId>> owners_and_values;
    for (const SchemaId id : set) {
      const Schema& schema = sets_[id];
      if (schema.pattern_properties.empty() && sets_[schema.other_properties].types == 0) return {};
      for (const auto& [pattern, value] : schema.pattern_properties) {
        patterns.push_back(pattern.get());
        owners_and_values.emplace_back(id, value);
      }
    }
    std::vector<std::u32string> declared;
    std::ranges::transform(keys, std::back_inserter(declared), to_code_points);
    effort_.move_to(sets_[place_of(set)].path);
    Dfa undeclared = subtract(names, one_of(std::move(declared), effort_), effort_);
    // Validators disagree on how `.` and `$` treat a line break, and so on which patterns such a key matches.
    if (!patterns.empty()) undeclared = intersect(undeclared, compile_regex(".*", Match::whole, effort_), effort_);

    std::vector<ObjectShape::Member> others;
    for (const TextClass& kind : classify(undeclared, patterns, effort_)) {
      std::vector<SchemaId> values;
      std::set<SchemaId> unmatched(set.begin(), set.end());
      for (const int pattern : kind.patterns) {
        const auto [owner, value] = owners_and_values[pattern];
        values.push_back(value);
        unmatched.erase(owner);
      }
      for (const SchemaId id : unmatched) values.push_back(sets_[id].other_properties);
      SchemaSet value = sets_.set_of(values);
      if (sets_.types_of(value) != 0) others.push_back({notation.key_in(kind.texts), std::move(value)});
    }
    return others;
  }

  /// The keys that fit a set of `propertyNames` schemas, as a DFA that can be combined further.
  const Dfa& names_of(const SchemaSet& set) {
    return memoize(names_, set, [&] {
      std::vector<std::u32string> constants;
      Dfa names;
      std::set<SchemaSet> done;
      collect_names(set, constants, names, done);
      return constants.empty() ? names : unite(names, one_of(std::move(constants), effort_), effort_);
    });
  }

  void collect_names(const SchemaSet& set, std::vector<std::u32string>& constants, Dfa& names,
                     std::set<SchemaSet>& done) {
    effort_.spend(1 + set.size());
    if ((sets_.types_of(set) & kString) == 0 || done.contains(set)) return;
    const SchemaSets::Nested nested(sets_, place_of(set));
    if (const Cases::Split* split = cases_.split(set)) {
      for (const SchemaSet& option : split->cases) collect_names(option, constants, names, done);
    } else if (const Strings strings = sets_.strings_of(set); strings.length.least <= strings.length.most) {
      require_writable(set);
      if (strings.constant) {
        constants.push_back(to_code_points(*strings.constant));
      } else {
        const Dfa fitting = intersect(sets_.matches_of(strings), of_length(strings.length, effort_), effort_);
        names = unite(names, fitting, effort_);
      }
    }
    done.insert(set);
  }

  Notation& notation_;
  Rules& rules_;
  Effort& effort_;
  SchemaSets sets_;
  Overlap overlap_;
  Cases cases_;
  RuleId comma_;  // the comma and the colon include their white space
  RuleId colon_;
  std::map<std::pair<SchemaSet, int>, Compiled> values_;
  std::map<SchemaSet, RuleId> comparable_values_;
  std::map<std::pair<Strings, const Notation*>, RuleId> strings_;
  std::map<SchemaSet, ObjectShape> shapes_;
  std::map<SchemaSet, Dfa> names_;
};

}  // namespace

RuleId compile_schema(const Schemas& schemas, Notation& notation) { return Compiler(schemas, notation).compile(); }

}  // namespace fresco::grammar
