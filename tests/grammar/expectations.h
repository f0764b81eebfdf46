// What the tests of the schema compiler share.
#pragma once

#include <nlohmann/json.hpp>
#include <string>
#include <vector>

#include "support/files.h"
#include "support/grammars.h"

namespace fresco::test {

using Json = nlohmann::ordered_json;
using Texts = std::vector<std::string>;

inline void expect_language(const Request& request, const Texts& valid, const Texts& invalid) {
  Language language(request);
  for (const std::string& text : valid) EXPECT_TRUE(language.has(text)) << text;
  for (const std::string& text : invalid) EXPECT_FALSE(language.has(text)) << text;
}

inline void expect_schema(const std::string& schema, const Texts& valid, const Texts& invalid) {
  SCOPED_TRACE(schema.substr(0, 500));
  expect_language(schema_request(schema), valid, invalid);
}

/// "no error" if it compiles.
inline std::string refusal_of(const std::string& schema) {
  return error_of(ErrorKind::invalid, [&] { Language{schema}; });
}

}  // namespace fresco::test
