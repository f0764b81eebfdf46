#include "base/json.h"

#include <nlohmann/json.hpp>

#include "support/files.h"

namespace fresco::test {
namespace {

using testing::HasSubstr;

std::string refusal(const std::string& text) {
  return error_of(ErrorKind::invalid, [&] { parse_json(text, "the body"); });
}

TEST(UserJson, OnlyLoneSurrogatesAreReplaced) {
  const auto text = [](const char* literal) { return parse_json(literal, "").get<std::string>(); };
  EXPECT_EQ(text(R"("\ud83e\udd89 \ud83e")"), "🦉 \uFFFD");
  EXPECT_EQ(text(R"("\uDD89\ud83e\ud83e\udd89\ud83e\u0041")"), "\uFFFD\uFFFD🦉\uFFFDA");
  EXPECT_EQ(text(R"("\\ud83e")"), R"(\ud83e)");
}

TEST(UserJson, LimitsAreExactAndIgnoreStrings) {
  const auto nested = [](int depth) { return std::string(depth, '[') + std::string(depth, ']'); };
  EXPECT_EQ(refusal(nested(kMaxJsonDepth)), "no error");
  EXPECT_THAT(refusal(nested(kMaxJsonDepth + 1)), HasSubstr("the body nests deeper than 128"));
  EXPECT_EQ(refusal(R"("\")" + nested(1000) + '"'), "no error");
  EXPECT_THAT(refusal("[" + std::string(kMaxJsonValues, ',')), HasSubstr("more than 1000000 values"));
}

TEST(UserJson, ABadFieldIsNamedByItsPath) {
  const Field root = Field::from_user(R"({"a": [{"b": 1.5, "c": 16.0}]})", "the body");
  const Field item = root["a"].items().front();
  EXPECT_EQ(item["c"].integer(0, 20), 16);
  EXPECT_THAT([&] { (void)item["b"].integer(0, 20); },
              testing::Throws<Error>(testing::Property(&Error::field, "a[0].b")));
}

TEST(UserJson, KeysCanBeKeptAsWritten) {
  const std::string text = R"({"z":"\n\n\n","a":[{"y":1.5,"b":null},2],"m":{}})";
  EXPECT_EQ(to_json_text_as_written(parse_json(text, "it")), text);
}

TEST(UserJson, ALongKeyMakesNoLongPaths) {
  const std::string key(100'000, 'k');
  EXPECT_EQ(Field::from_user("{\"" + key + "\": [1]}", "it")[key].items().front().path(), key.substr(0, 200));
}

}  // namespace
}  // namespace fresco::test
