#include "grammar/negation.h"

#include <algorithm>
#include <cmath>

#include "base/text.h"
#include "grammar/memoize.h"

namespace fresco::grammar {
namespace {

/// Impossible ways are pruned down to this depth of arrays and objects. One that survives deeper down only costs time.
constexpr int kMaxSearchDepth = 8;

/// The bound of the complement: the opposite of `x >= 3` is `x < 3`.
Numbers::Bound opposite(const Numbers::Bound& bound) { return {bound.value, !bound.exclusive, bound.rounded}; }

/// The counts below and above those of `count`.
std::vector<Count> outside(const Count& count) {
  std::vector<Count> counts;
  if (count.least > 0) counts.push_back({0, count.least - 1});
  if (count.most != kUnbounded) counts.push_back({count.most + 1, kUnbounded});
  return counts;
}

/// The schema of the objects that do not have this key.
Schema lacking(std::string_view key) { return {.types = kObject, .properties = {{std::string(key), kNoValue}}}; }

Schema nonempty_object() { return {.types = kObject, .members = {.least = 1}}; }

}  // namespace

/// Finds the ways for one set and one negation.
class Negation::Search {
 public:
  Search(Negation& owner, const SchemaSet& set, SchemaId negation)
      : owner_(owner),
        sets_(owner.sets_),
        overlap_(owner.overlap_),
        set_(set),
        negation_(negation),
        is_rival_(sets_[negation].negates_rival) {}

  std::vector<SchemaId> ways_to_break(SchemaId target) && {
    const Types shared = overlap_.shared_types(set_, target);
    if (shared == 0) return {kAnyValue};
    add({.types = kAnyType & ~shared});  // a value of any other type breaks the target already
    contested_ = shared;

    if ((contested_ & kObject) != 0) {
      for (const std::string_view key : sets_.keys_of(set_)) own_keys_.insert(key);
      uses_only_own_keys_ = is_rival_ && is_record();
      if (const std::optional<std::string_view> key = foreign_key_required_by(target)) {
        add(lacking(*key));
        contested_ &= ~Types{kObject};
      }
    }
    const std::size_t plain_ways = ways_.size();
    if (contested_ != 0) break_whole(target);
    if (left_out_ && ways_.size() == plain_ways) refuse(*left_out_, {.types = kObject});
    return std::move(ways_);
  }

 private:
  /// Whether the set describes a record: it lists the object's keys, and either forbids other keys or says nothing of
  /// them.
  [[nodiscard]] bool is_record() const {
    bool lists_keys = false;
    for (const SchemaId id : set_) {
      const Schema& schema = sets_[id];
      const Schema& others = sets_[schema.other_properties];
      const bool describes_others = others.types != 0 && (others.constrains || !others.all_of.empty());
      if (describes_others || !schema.pattern_properties.empty()) return false;
      lists_keys |= !schema.properties.empty() && !sets_.is_derived(id);
    }
    return lists_keys;
  }

  [[nodiscard]] bool allows_other_keys() const {
    return std::ranges::none_of(sets_.each(set_), [&](const Schema& schema) {
      return sets_[schema.other_properties].types == 0 && schema.pattern_properties.empty();
    });
  }

  /// A key that `target` requires and that the record does not name. Leaving it out is enough to break `target`.
  std::optional<std::string_view> foreign_key_required_by(SchemaId target) {
    if (!uses_only_own_keys_) return {};
    const SchemaSet parts = sets_.sure_set_of({target});
    for (const Schema& part : sets_.each(parts)) {
      for (const std::string& key : part.required) {
        if (!own_keys_.contains(key)) return key;
      }
    }
    return {};
  }

  /// Records a way, unless no value of the set can fit it.
  void add(Schema way) {
    way.types &= contested_ & overlap_.stated_types(set_);
    if (way.types == 0) return;
    if (advice_ && !way.refusal) way.refusal = refusal_for(*advice_);
    const SchemaId id = sets_.derive(negation_, std::move(way));
    if (overlap_.possible_types(sets_.set_of({id}, set_)) != 0) ways_.push_back(id);
  }

  /// Records that some of `values` break `part`, but that no schema can say which ones.
  void refuse(SchemaId part, Schema values) {
    values.refusal = refusal_for(part);
    add(std::move(values));
  }

  [[nodiscard]] std::string refusal_for(SchemaId part) const {
    const std::string& path = sets_[part].path;
    if (!is_rival_) {
      return fmt::format("needs a value to break {}, which fresco cannot ensure; check it yourself", path);
    }
    return fmt::format(
        "has alternatives that one value can both fit, and fresco cannot rule out {}; use anyOf, or tell them apart "
        "by a required constant",
        path);
  }

  SchemaId negation_of(SchemaId schema) { return owner_.negation_of(schema, negation_, is_rival_); }

  /// Whether a value that fits all of `own` may break `target`.
  bool can_break(const std::vector<SchemaId>& own, SchemaId target) {
    if (target == kAnyValue || std::ranges::find(own, target) != own.end()) return false;
    if (owner_.depth_ > kMaxSearchDepth) return true;
    return !owner_.ways(sets_.set_of(own), negation_of(target)).empty();
  }

  /// Adds the ways to break the schema's own keywords, and those to break any part of its `all_of`.
  void break_whole(SchemaId id) {
    const Schema& schema = sets_[id];
    sets_.effort().spend(1);
    if (!visited_.emplace(id, advice_.has_value()).second) return;
    const SchemaSets::Nested nested(sets_, id);
    const std::optional<SchemaId> outer_advice = advice_;
    if (schema.advisory) advice_ = id;
    if (schema.constrains && !std::ranges::binary_search(set_, id)) break_keywords(id);
    for (const SchemaId part : schema.all_of) break_whole(part);
    advice_ = outer_advice;
  }

  void break_keywords(SchemaId id) {
    const Schema& schema = sets_[id];
    add({.types = kAnyType & ~schema.types});
    if (schema.negated) add({.all_of = {*schema.negated}});
    if (!schema.alternatives.empty()) break_choice(id);
    const Types types = contested_ & schema.types;
    if ((types & kNumber) != 0) break_number(id);
    if ((types & kString) != 0) break_string(schema);
    if ((types & kArray) != 0) break_array(id);
    if ((types & kObject) != 0) break_object(id);
  }

  // A value breaks a choice if it fits no alternative. It also breaks a `oneOf` if it fits two.
  void break_choice(SchemaId id) {
    const Schema& choice = sets_[id];
    Schema fits_none;
    std::vector<std::u32string> texts;  // one pattern rules out all of an enum's strings
    for (const SchemaId alternative : choice.alternatives) {
      if (const std::optional<std::string>& text = sets_[alternative].text) {
        texts.push_back(to_code_points(*text));
      } else if (alternative != kNoValue) {
        fits_none.all_of.push_back(negation_of(alternative));
      }
    }
    if (!texts.empty()) fits_none.patterns = {all_but(one_of(std::move(texts), sets_.effort()))};
    add(std::move(fits_none));

    if (!choice.exclusive) return;
    for (int index = 0; index < std::ssize(choice.alternatives); ++index) {
      const SchemaId alternative = choice.alternatives[index];
      for (const SchemaId rival : overlap_.rivals(sets_.set_of({alternative}, set_), id, index)) {
        if (alternative <= rival) add({.all_of = {alternative, rival}});
      }
    }
  }

  void break_number(SchemaId id) {
    const Numbers& numbers = sets_[id].numbers;
    if (!std::isinf(numbers.low.value)) add({.types = kNumber, .numbers = {.high = opposite(numbers.low)}});
    if (!std::isinf(numbers.high.value)) add({.types = kNumber, .numbers = {.low = opposite(numbers.high)}});
    const bool is_constant = numbers.low.value == numbers.high.value && !numbers.is_plainly_empty();
    if (numbers.whole && !is_constant) add({.types = kNumber, .numbers = {.fractional = true}});
    if (numbers.multiple_of && numbers.multiple_of != sets_.numbers_of(set_).multiple_of) {
      refuse(id, {.types = kNumber});
    }
  }

  void break_string(const Schema& schema) {
    for (const Count& length : outside(schema.length)) add({.types = kString, .length = length});
    if (schema.text) {
      add({.types = kString, .patterns = {all_but(one_of({to_code_points(*schema.text)}, sets_.effort()))}});
    }
    for (const Pattern& pattern : schema.patterns) {
      const bool set_has_it_too = sets_.strings_of(set_).patterns.contains(pattern.get());
      if (!set_has_it_too) add({.types = kString, .patterns = {all_but(*pattern)}});
    }
  }

  [[nodiscard]] Pattern all_but(const Dfa& texts) const {
    return std::make_shared<const Dfa>(subtract(of_length({}, sets_.effort()), texts, sets_.effort()));
  }

  void break_array(SchemaId id) {
    const Schema& schema = sets_[id];
    for (const Count& count : outside(schema.items)) add({.types = kArray, .items = count});
    if (schema.unique_items && std::ranges::none_of(sets_.each(set_), &Schema::unique_items)) {
      refuse(id, {.types = kArray, .items = {.least = 2}});
    }

    // From index `listed` on, both sides treat all items alike.
    const int listed = std::max(sets_.items_of(set_).listed, static_cast<int>(schema.first_items.size()));
    for (int index = 0; index <= listed; ++index) {
      const std::vector<SchemaId> own = sets_.item_schemas(set_, index);
      const SchemaId target = sets_.item_schemas({id}, index).front();
      if (!can_break(own, target)) continue;
      Schema way{.types = kArray, .items = {.least = index + 1}};
      if (index == listed && overlap_.shared_types(sets_.set_of(own), target) != 0) {
        refuse(target, std::move(way));  // any of the remaining items could be the one that breaks it
        return;
      }
      sets_.effort().spend(index);
      way.first_items.assign(index, kAnyValue);
      way.first_items.push_back(negation_of(target));
      add(std::move(way));
    }
  }

  void break_object(SchemaId id) {
    const Schema& schema = sets_[id];
    for (const Count& count : outside(schema.members)) add({.types = kObject, .members = count});
    for (const std::string& key : schema.required) add(lacking(key));
    for (const auto& [key, needed] : schema.dependencies) {
      Schema way = lacking(needed);
      way.required = {key};
      add(std::move(way));
    }

    for (const std::string_view key : own_keys_) break_member(id, key);
    if (schema.property_names != kAnyValue) refuse(schema.property_names, nonempty_object());
    if (!allows_other_keys()) return;
    for (const std::string& key : std::views::keys(schema.properties)) {
      if (own_keys_.contains(key)) continue;
      if (uses_only_own_keys_) {
        left_out_ = id;
      } else {
        break_member(id, key);
      }
    }
    break_unnamed_member(id);
  }

  void break_member(SchemaId id, std::string_view key) {
    for (const SchemaId target : sets_.value_schemas({id}, key)) {
      if (!can_break(sets_.value_schemas(set_, key), target)) continue;
      const std::string name(key);
      add({.types = kObject, .properties = {{name, negation_of(target)}}, .required = {name}});
    }
  }

  /// A way can only ask for a key by name. So if only an unnamed member could break the schema, that is refused or left
  /// out.
  void break_unnamed_member(SchemaId id) {
    std::vector<SchemaId> own;  // the schemas that every unnamed member fits
    for (const Schema& schema : sets_.each(set_)) {
      if (schema.pattern_properties.empty()) own.push_back(schema.other_properties);
    }
    std::vector<SchemaId> targets{sets_[id].other_properties};
    std::ranges::copy(std::views::values(sets_[id].pattern_properties), std::back_inserter(targets));
    const auto target = std::ranges::find_if(targets, [&](SchemaId each) { return can_break(own, each); });
    if (target == targets.end()) return;
    if (uses_only_own_keys_) {
      left_out_ = id;
    } else {
      refuse(*target == kNoValue ? id : *target, nonempty_object());
    }
  }

  Negation& owner_;
  SchemaSets& sets_;
  Overlap& overlap_;
  const SchemaSet& set_;
  SchemaId negation_;
  bool is_rival_;

  Types contested_ = kAnyType;  // the types whose values may still fit the target
  std::set<std::string_view> own_keys_;
  bool uses_only_own_keys_ = false;
  std::optional<SchemaId> left_out_;  // a part that only keys outside the record could break
  std::optional<SchemaId> advice_;    // the advisory schema that the search is inside, if any
  std::set<std::pair<SchemaId, bool>> visited_;
  std::vector<SchemaId> ways_;
};

SchemaId Negation::negation_of(SchemaId schema, SchemaId origin, bool is_rival) {
  return memoize(negations_, {schema, sets_[origin].path, is_rival},
                 [&] { return sets_.derive(origin, {.negated = schema, .negates_rival = is_rival}); });
}

const std::vector<SchemaId>& Negation::ways(const SchemaSet& set, SchemaId negation) {
  sets_.effort().spend(set.size());
  return memoize(ways_, {set, negation}, [&] {
    depth_ += 1;
    std::vector<SchemaId> found =
        Search(*this, set, negation).ways_to_break(sets_[negation].negated.value_or(kNoValue));
    depth_ -= 1;
    return found;
  });
}

}  // namespace fresco::grammar
