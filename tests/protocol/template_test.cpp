// From the wire to the prompt, against what Google's template gives.
#include <nlohmann/json.hpp>
#include <set>

#include "base/text.h"
#include "chat/prompt.h"
#include "protocol/protocol.h"
#include "support/files.h"
#include "tokenizer/decoder.h"

namespace fresco::test {
namespace {

using nlohmann::json;

Tokens render(const Tokenizer& tokenizer, const json& sample) {
  return render_prompt(tokenizer, protocol::parse_chat(sample.dump(), {.thinking = false}).request, 8192).tokens;
}

/// The template's prompt, but for where fresco departs from it on purpose.
std::string expected_prompt(const json& sample) {
  std::string prompt =
      replace_all(sample["prompt"].get<std::string>(), "<tool_response|><|turn>model\n", "<tool_response|>");
  if (sample["name"] != "call_with_text") return prompt;
  return replace_all(replace_all(prompt, "Checking.<turn|>\n", ""), "<|tool_call>", "Checking.<|tool_call>");
}

TEST_F(WithTestData, PromptsMatchTheTemplate) {
  const Tokenizer& tokenizer = real_tokenizer();
  const json samples = json::parse(read_file(data("formats/chat/render_cases.json")));
  ASSERT_EQ(samples.size(), 52);
  std::set<std::string> departures;
  for (const json& sample : samples) {
    const std::string name = sample["name"];
    if (name == "other_parts" || name == "result_as_object") {
      EXPECT_THAT(error_of(ErrorKind::invalid, [&] { render(tokenizer, sample); }), testing::HasSubstr("].content"));
    } else if (name == "arguments_as_string") {
      json parsed = sample;
      json& arguments = parsed["messages"][1]["tool_calls"][0]["function"]["arguments"];
      arguments = json::parse(arguments.get<std::string>());
      EXPECT_EQ(render(tokenizer, sample), render(tokenizer, parsed));
    } else {
      const Tokens ids = render(tokenizer, sample);
      EXPECT_EQ(decode(tokenizer, ids), expected_prompt(sample)) << name;
      EXPECT_EQ(ids == tokenizer.encode_with_markers(expected_prompt(sample)), name != "markers_in_text") << name;
      if (ids != sample["ids"].get<Tokens>()) departures.insert(name);
    }
  }
  EXPECT_THAT(departures, testing::ElementsAre("call_result_answer_user", "call_with_text", "markers_in_text",
                                               "preserve_thinking", "two_call_rounds"));
}

}  // namespace
}  // namespace fresco::test
