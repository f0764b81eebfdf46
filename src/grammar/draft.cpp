#include "grammar/draft.h"

#include <algorithm>
#include <array>

namespace fresco::grammar {
namespace {

/// An assertion, and the first and last draft that define it.
struct Keyword {
  std::string_view name;
  Draft first = Draft::draft4;
  Draft last = Draft::draft2020;
};

constexpr auto kAssertions = std::to_array<Keyword>({
    {"$ref"},
    {"additionalItems", Draft::draft4, Draft::draft2019},
    {"additionalProperties"},
    {"allOf"},
    {"anyOf"},
    {"const", Draft::draft6},
    {"dependencies", Draft::draft4, Draft::draft7},
    {"dependentRequired", Draft::draft2019},
    {"dependentSchemas", Draft::draft2019},
    {"enum"},
    {"exclusiveMaximum"},
    {"exclusiveMinimum"},
    {"if", Draft::draft7},
    {"items"},
    {"maxItems"},
    {"maxLength"},
    {"maxProperties"},
    {"maximum"},
    {"minItems"},
    {"minLength"},
    {"minProperties"},
    {"minimum"},
    {"multipleOf"},
    {"not"},
    {"oneOf"},
    {"pattern"},
    {"patternProperties"},
    {"prefixItems", Draft::draft2020},
    {"properties"},
    {"propertyNames", Draft::draft6},
    {"required"},
    {"type"},
    {"uniqueItems"},
});
static_assert(std::ranges::is_sorted(kAssertions, {}, &Keyword::name));

/// The last three keywords are from draft 3.
constexpr auto kUnsupported =
    std::to_array<std::string_view>({"$dynamicRef", "$recursiveRef", "contains", "unevaluatedItems",
                                     "unevaluatedProperties", "disallow", "divisibleBy", "extends"});

constexpr auto kDraftNames = std::to_array<std::pair<std::string_view, Draft>>({{"draft-03", Draft::draft4},
                                                                                {"draft-04", Draft::draft4},
                                                                                {"draft-06", Draft::draft6},
                                                                                {"draft-07", Draft::draft7},
                                                                                {"2019-09", Draft::draft2019}});

}  // namespace

Draft draft_named_by(const Field& schema_keyword) {
  if (!schema_keyword.present()) return Draft::draft2020;
  const std::string uri = schema_keyword.text();
  if (uri.find("://json-schema.org/") == std::string::npos) schema_keyword.refuse("the drafts of json-schema.org");
  for (const auto& [name, draft] : kDraftNames) {
    if (uri.find(name) != std::string::npos) return draft;
  }
  return Draft::draft2020;
}

KeywordRole role_of(std::string_view keyword, Draft draft) {
  if (keyword == "format") return KeywordRole::advisory;
  if (std::ranges::find(kUnsupported, keyword) != kUnsupported.end()) return KeywordRole::unsupported;
  const auto* found = std::ranges::lower_bound(kAssertions, keyword, {}, &Keyword::name);
  if (found == kAssertions.end() || found->name != keyword) return KeywordRole::annotation;
  return draft >= found->first && draft <= found->last ? KeywordRole::assertion : KeywordRole::advisory;
}

}  // namespace fresco::grammar
