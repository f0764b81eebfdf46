// The schema compiler against the JSON-Schema-Test-Suite, in the folder that FRESCO_SCHEMA_SUITE names.
#include <fmt/ranges.h>

#include <algorithm>
#include <cmath>
#include <nlohmann/json.hpp>

#include "base/host.h"
#include "support/files.h"
#include "support/grammars.h"

namespace fresco::test {
namespace {

using Json = nlohmann::ordered_json;
using Texts = std::vector<std::string>;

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

std::string refusal_of(const Json& schema) {
  return error_of(ErrorKind::invalid, [&] { Language{schema.dump()}; });
}

TEST(SchemaSuite, AdmitsNothingInvalid) {
  const std::string folder = environment_variable("FRESCO_SCHEMA_SUITE").value_or("");
  if (folder.empty()) GTEST_SKIP() << "FRESCO_SCHEMA_SUITE is not set";
  std::map<std::string, int> counts;
  for (const auto& file : std::filesystem::recursive_directory_iterator(folder + "/tests/draft2020-12")) {
    if (file.path().extension() != ".json") continue;
    const Json groups = Json::parse(read_file(file.path()), nullptr, false);
    if (groups.is_discarded()) ADD_FAILURE() << "cannot parse " << file.path();
    for (const Json& group : groups) {
      const Json& schema = group["schema"];
      const std::string refusal = refusal_of(schema);
      const bool unsatisfiable = refusal.find("allows no value") != std::string::npos;
      std::optional<Language> language;
      if (refusal == "no error") language.emplace(schema.dump());
      for (const Json& test : group["tests"]) {
        std::string outcome = "schema refused";
        if (unsatisfiable)
          outcome = test["valid"] == true ? "valid, excluded for no stated reason" : "invalid, excluded";
        if (language) outcome = outcome_of(*language, schema, test);
        EXPECT_THAT(outcome, testing::Not(testing::AnyOf("invalid, admitted", testing::EndsWith("no stated reason"))))
            << file.path().filename() << ": " << schema << " on " << test["data"];
        counts[outcome] += 1;
      }
    }
  }
  fmt::print("{}\n", fmt::join(counts, "\n"));
  EXPECT_GT(counts["valid, admitted"], 300);
}

}  // namespace
}  // namespace fresco::test
