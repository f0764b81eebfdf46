// The schema compiler against the JSON-Schema-Test-Suite, in the folder that FRESCO_SCHEMA_SUITE names.
#include <fmt/ranges.h>

#include <algorithm>
#include <array>
#include <cmath>
#include <nlohmann/json.hpp>

#include "base/host.h"
#include "grammar/expectations.h"

namespace fresco::test {
namespace {

/// The suite's folders, and their meta-schemas.
constexpr auto kDrafts = std::to_array<std::pair<std::string_view, std::string_view>>(
    {{"draft4", "http://json-schema.org/draft-04/schema#"},
     {"draft6", "http://json-schema.org/draft-06/schema#"},
     {"draft7", "http://json-schema.org/draft-07/schema#"},
     {"draft2019-09", "https://json-schema.org/draft/2019-09/schema"},
     {"draft2020-12", "https://json-schema.org/draft/2020-12/schema"}});

/// Optional cases that ask something else than whether a reply is valid: that draft 4 tells 1.0 from 1, which
/// `ways_to_write` does not, and that draft 7's content keywords may assert. Later drafts make those notes.
constexpr auto kLeftOut =
    std::to_array<std::string_view>({"draft4/optional/zeroTerminatedFloats.json", "draft7/optional/content.json"});

Texts joined(const Texts& heads, const std::string& glue, const Texts& tails) {
  constexpr std::size_t kMost = 5000;
  Texts all;
  for (const std::string& head : heads) {
    for (std::size_t i = 0; i < tails.size() && all.size() < kMost; ++i) all.push_back(head + glue + tails[i]);
  }
  return all;
}

/// The value with its keys in every order and, if it is to be `respelled`, its numbers in other forms too.
Texts ways_to_write(const Json& value, bool respelled) {
  if (!value.is_structured()) {
    Texts ways{value.dump()};
    if (!respelled || !value.is_number()) return ways;
    const double number = value.get<double>() + 0.0;  // without a zero's sign
    if (value.is_number_float()) ways.push_back(fmt::format("{:.{}f}", number, std::trunc(number) == number ? 0 : 40));
    return ways;
  }
  std::vector<Texts> parts;
  for (const auto& part : value.items()) {
    parts.push_back(
        joined({value.is_object() ? Json(part.key()).dump() + ":" : ""}, "", ways_to_write(part.value(), respelled)));
  }
  if (value.is_object()) std::ranges::sort(parts);
  Texts ways;
  do {
    Texts order{value.is_object() ? "{" : "["};
    for (const Texts& part : parts) order = joined(order, &part == parts.data() ? "" : ",", part);
    std::ranges::copy(joined(order, "", {value.is_object() ? "}" : "]"}), std::back_inserter(ways));
  } while (value.is_object() && std::ranges::next_permutation(parts).found);
  return ways;
}

/// Why a valid instance may be missing, by the limits that the manual states.
std::string stated_limit(const Json& schema, const Json& instance) {
  if (instance.is_string() && schema.contains("format")) return "a format's stated limits";
  if (instance.is_number() && std::abs(instance.get<double>()) >= 0x1p63) return "numbers past 2^63";
  if (schema.dump().find(R"("$ref":"#/definitions/reffed","maxItems")") != std::string::npos) {
    return "a keyword beside an old draft's $ref";
  }
  return "no stated reason";
}

std::string outcome_of(Language& language, const Json& schema, const Json& test) {
  const auto has_any = [&](bool respelled) {
    return std::ranges::any_of(ways_to_write(test["data"], respelled),
                               [&](const std::string& text) { return language.has(text); });
  };
  if (test["valid"] == false) return has_any(true) ? "invalid, admitted" : "invalid, excluded";
  if (language.has(test["data"].dump())) return "valid, admitted";
  return "valid, excluded for " + (has_any(false)  ? "key order"
                                   : has_any(true) ? "spelling"
                                                   : stated_limit(schema, test["data"]));
}

using Counts = std::map<std::string, int>;

void run_group(const Json& schema, const Json& tests, Counts& counts) {
  const std::string refusal = refusal_of(schema.dump());
  const bool unsatisfiable = refusal.find("allows no value") != std::string::npos;
  std::optional<Language> language;
  if (refusal == "no error") language.emplace(schema.dump());
  for (const Json& test : tests) {
    std::string outcome = "schema refused";
    if (unsatisfiable && test["valid"] == false) outcome = "invalid, excluded";
    if (unsatisfiable && test["valid"] == true) outcome = "valid, excluded for " + stated_limit(schema, test["data"]);
    if (language) outcome = outcome_of(*language, schema, test);
    EXPECT_THAT(outcome, testing::Not(testing::AnyOf("invalid, admitted", testing::EndsWith("no stated reason"))))
        << schema << " on " << test["data"];
    counts[outcome] += 1;
  }
}

TEST(SchemaSuite, AdmitsNothingInvalid) {
  const std::filesystem::path folder = environment_variable("FRESCO_SCHEMA_SUITE").value_or("");
  if (folder.empty()) GTEST_SKIP() << "FRESCO_SCHEMA_SUITE is not set";
  Counts counts;
  for (const auto& [draft, meta_schema] : kDrafts) {
    for (const auto& file : std::filesystem::recursive_directory_iterator(folder / "tests" / draft)) {
      const std::string name = file.path().lexically_relative(folder / "tests");
      if (!name.ends_with(".json") || std::ranges::count(kLeftOut, name) > 0) continue;
      SCOPED_TRACE(name);
      for (Json& group : Json::parse(read_file(file.path()))) {
        Json& schema = group["schema"];
        if (schema.is_object() && !schema.contains("$schema")) schema["$schema"] = meta_schema;
        run_group(schema, group["tests"], counts);
      }
    }
  }
  fmt::print("{}\n", fmt::join(counts, "\n"));
  EXPECT_GT(counts["valid, admitted"], 2000);
}

}  // namespace
}  // namespace fresco::test
