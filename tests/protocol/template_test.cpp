// From the wire to the prompt, against what Google's template gives.
#include <map>
#include <nlohmann/json.hpp>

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

using Edits = std::vector<std::pair<std::string, std::string>>;

/// Where fresco departs from the template on purpose, by the case's name. `§` stands for the string delimiter.
const std::map<std::string, Edits>& departures() {
  static const Edits one_turn{{"<tool_response|><|turn>model\n", "<tool_response|>"}};
  static const std::map<std::string, Edits> all{
      // The prompt holds what the model wrote.
      {"call_result_answer_user", one_turn},
      {"two_call_rounds", one_turn},
      {"preserve_thinking", one_turn},
      {"call_with_text", {{"Checking.<turn|>\n", ""}, {"<|tool_call>", "Checking.<|tool_call>"}}},
      // Nothing that a client sent is lost.
      {"user_parts", {{"part.Second", "part.  Second"}}},
      {"two_assistants", {{"one.Part", "one.\nPart"}}},
      {"inline_thought_removed", {{"4<turn|>", "4<|channel>unclosed<turn|>"}}},
      {"result_without_call", {{"model\n", "model\n<|tool_response>response:unknown{value:§lost§}<tool_response|>"}}},
      {"schema_scalars",
       {{"alpha:{", "alpha:{description:§(default: 1, enum: [1,2], minimum: 0)§,"},
        {"type:{", R"(type:{description:§(format: "date")§,)"}}},
      {"schema_unions",
       {{"a:{type:§['STRING', 'NULL']§}", "a:{nullable:true,type:§STRING§}"},
        {"B§,type:§§", "B§,type:§['INTEGER', 'STRING']§"},
        {"c:{", R"(c:{description:§($ref: "#/$defs/X")§,)"}}},
      {"schema_free_object",
       {{"b:{properties:{additionalProperties:{type:§STRING§}}",
         R"(b:{description:§(additionalProperties: {"type":"string"})§,properties:{})"},
        {"c:{properties:{additionalProperties:{type:§§},title:{type:§§}}",
         "c:{description:§(additionalProperties: true)§,properties:{}"}}},
  };
  return all;
}

std::string edited(std::string prompt, const Edits& edits) {
  const auto delimited = [](const std::string& text) { return replace_all(text, "§", "<|\"|>"); };
  for (const auto& [from, to] : edits) prompt = replace_all(prompt, delimited(from), delimited(to));
  return prompt;
}

TEST_F(WithTestData, PromptsMatchTheTemplate) {
  if (!exists(data("formats/chat/render_cases.json"))) GTEST_SKIP() << "FRESCO_TEST_DATA has no render_cases.json";
  const Tokenizer& tokenizer = real_tokenizer();
  const json samples = json::parse(read_file(data("formats/chat/render_cases.json")));
  ASSERT_EQ(samples.size(), 52);
  for (const json& sample : samples) {
    const std::string name = sample["name"];
    json same = sample;
    if (name == "other_parts" || name == "result_as_object") {
      EXPECT_THAT(error_of(ErrorKind::invalid, [&] { render(tokenizer, sample); }), testing::HasSubstr("].content"));
    } else if (name == "arguments_as_string") {
      json& arguments = same["messages"][1]["tool_calls"][0]["function"]["arguments"];
      arguments = json::parse(arguments.get<std::string>());
      EXPECT_EQ(render(tokenizer, sample), render(tokenizer, same));
    } else if (name == "parallel_calls_results_swapped") {
      std::swap(same["messages"][2], same["messages"][3]);
      EXPECT_EQ(render(tokenizer, sample), render(tokenizer, same));
      EXPECT_NE(render(tokenizer, sample), sample["ids"].get<Tokens>());
    } else if (name == "markers_in_text") {
      EXPECT_EQ(decode(tokenizer, render(tokenizer, sample)), sample["prompt"].get<std::string>());
      EXPECT_NE(render(tokenizer, sample), sample["ids"].get<Tokens>());
    } else if (const auto edits = departures().find(name); edits != departures().end()) {
      EXPECT_EQ(decode(tokenizer, render(tokenizer, sample)), edited(sample["prompt"], edits->second)) << name;
    } else {
      const Tokens ids = render(tokenizer, sample);
      EXPECT_EQ(ids, sample["ids"].get<Tokens>()) << name << ": " << decode(tokenizer, ids);
    }
  }
}

}  // namespace
}  // namespace fresco::test
