#include "checkpoint/adapter_config.h"

#include <gtest/gtest.h>
#include <rapidcheck/gtest.h>

#include <nlohmann/json.hpp>

#include "support/files.h"

namespace fresco::test {
namespace {

constexpr const char* kModule = "model.decoder.layers.12.self_attn.q_proj";

AdapterConfig config_with(const std::string& members) {
  return AdapterConfig(Field::parse(R"({"peft_type": "LORA", "r": 16, "lora_alpha": 32)" + members + "}", "config"));
}

int rank_with(const std::string& pattern) {
  return config_with(R"(, "rank_pattern": {)" + to_json_text(pattern) + ": 4}").rank_of(kModule);
}

TEST(AdapterConfig, ScalesByTheRankOrByItsRoot) {
  EXPECT_EQ(config_with("").scale_of(kModule), 2);
  EXPECT_EQ(config_with(R"(, "use_rslora": true)").scale_of(kModule), 8);
  EXPECT_EQ(config_with(R"(, "rank_pattern": {"q_proj": 4}, "alpha_pattern": {"q_proj": 2})").scale_of(kModule), 0.5);
}

TEST(AdapterConfig, APatternMatchesWholeWordsAtTheEndOfAName) {
  for (const char* pattern :
       {kModule, "q_proj", "12.self_attn.q_proj", "[qk]_proj", "^model.*", R"(layers\.\d+\..*)"}) {
    EXPECT_EQ(rank_with(pattern), 4) << pattern;
  }
  for (const char* pattern : {"proj", "2.self_attn.q_proj", "self_attn", "^layers.*", "[vo]_proj", ""}) {
    EXPECT_EQ(rank_with(pattern), 16) << pattern;
  }
}

TEST(AdapterConfig, ThePatternThatWasWrittenFirstDecides) {
  EXPECT_EQ(config_with(R"(, "rank_pattern": {"q_proj": 1, "12.self_attn.q_proj": 2})").rank_of(kModule), 1);
  EXPECT_EQ(config_with(R"(, "rank_pattern": {"12.self_attn.q_proj": 2, "q_proj": 1})").rank_of(kModule), 2);
}

// A backtracking matcher would never end.
TEST(AdapterConfig, APatternOfNestedRepeatsEnds) { EXPECT_EQ(rank_with("((.*)*)*x"), 16); }

RC_GTEST_PROP(AdapterConfig, AnyPatternIsMatchedOrRefused, ()) {
  const auto pattern = *rc::gen::container<std::string>(rc::gen::elementOf(std::string(R"(q_proj.*+?|\d()[]{}12,^$)")));
  const std::string message = error_of(ErrorKind::checkpoint, [&] { rank_with(pattern); });
  RC_ASSERT(message == "no error" || message.find("rank_pattern") != std::string::npos);
}

}  // namespace
}  // namespace fresco::test
