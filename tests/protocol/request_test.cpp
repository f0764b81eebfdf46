#include <gtest/gtest.h>
#include <rapidcheck/gtest.h>

#include <nlohmann/json.hpp>

#include "chat/prompt.h"
#include "protocol/protocol.h"
#include "support/files.h"

namespace fresco::test {
namespace {

using nlohmann::json;

std::string body_with(const char* fields) {
  json body = json::parse(R"({"messages": [{"role": "user", "content": "Hi"}], "prompt": "Hi"})");
  body.update(json::parse(fields));
  return body.dump();
}

Request chat(const char* fields, const protocol::Defaults& defaults = {}) {
  return protocol::parse_chat(body_with(fields), defaults).request;
}

std::string field_at_fault(decltype(&protocol::parse_chat) parse, const char* fields) {
  try {
    parse(body_with(fields), {});
  } catch (const Error& error) {
    EXPECT_THAT(error.what(), testing::StartsWith(error.field()));
    return error.field();
  }
  return "none";
}

TEST(RequestFields, SamplingOverridesTheDefaults) {
  const protocol::Defaults defaults{.sampling = {.max_tokens = 100, .temperature = 0.5F, .seed = 3, .threshold = 0.7F}};
  const Sampling unset = chat("{}", defaults).sampling;
  EXPECT_EQ(std::tuple(unset.max_tokens, unset.temperature, unset.seed, unset.threshold),
            std::tuple(100, 0.5F, 3U, 0.7F));

  const Sampling set = chat(R"({"max_tokens": 9, "max_completion_tokens": 7, "temperature": 0, "seed": -1, "stop": "x",
      "max_denoising_steps": 5, "diffusion_sampler": "confidence-threshold", "diffusion_threshold": 0.25,
      "diffusion_min_canvas_length": 2, "diffusion_max_canvas_length": 3, "diffusion_full_canvas": true})",
                            defaults)
                           .sampling;
  EXPECT_EQ(std::tuple(set.max_tokens, set.temperature, set.seed, set.stop),
            std::tuple(7, 0.0F, std::nullopt, std::vector<std::string>{"x"}));
  EXPECT_EQ(std::tuple(set.max_denoising_steps, set.sampler, set.threshold, set.min_canvas_length,
                       set.max_canvas_length, set.full_canvas),
            std::tuple(5, Sampler::confidence_threshold, 0.25F, 2, 3, true));
  EXPECT_EQ(chat(R"({"max_tokens": 99999999999})", defaults).sampling.max_tokens, 100);
}

TEST(RequestFields, ReadsTheSamplersSettings) {
  const Sampling set = chat(R"({"diffusion_sampler": "orl", "diffusion_entropy_bound": 0.5, "t_min": 0.25,
      "diffusion_t_max": 2, "stability_threshold": 3, "diffusion_confidence_threshold": 4,
      "diffusion_freeze_rows": true})")
                           .sampling;
  EXPECT_EQ(std::tuple(set.sampler, set.entropy_bound, set.t_min, set.t_max, set.stability_threshold,
                       set.confidence_threshold, set.freeze_rows),
            std::tuple(Sampler::orl, 0.5F, 0.25F, 2.0F, 3, 4.0F, true));
}

TEST(RequestFields, TheMoreSpecificThinkingSwitchWins) {
  EXPECT_TRUE(chat("{}").thinking);
  EXPECT_FALSE(chat(R"({"reasoning_effort": "none"})").thinking);
  EXPECT_TRUE(chat(R"({"reasoning_effort": "low"})", {.thinking = false}).thinking);
  EXPECT_FALSE(chat(R"({"reasoning_effort": "high", "chat_template_kwargs": {"enable_thinking": false}})").thinking);
  for (const char* off : {R"({"think": false})", R"({"reasoning": {"effort": "none"}})",
                          R"({"reasoning": {"enabled": false}})", R"({"thinking": {"type": "disabled"}})"}) {
    EXPECT_FALSE(chat(off).thinking) << off;
  }
  EXPECT_TRUE(chat(R"({"think": "high", "reasoning_effort": "none"})").thinking);
  EXPECT_EQ(chat(R"({"thinking": {"type": "enabled", "budget_tokens": 9}})").sampling.reasoning_budget, 9);
  EXPECT_FALSE(chat(R"({"extra_body": {"chat_template_kwargs": {"enable_thinking": false}}})").thinking);
}

TEST(RequestFields, WhatCannotBeHonouredIsRefusedByName) {
  const std::vector<std::pair<const char*, const char*>> cases{
      {R"({"messages": [{"role": "robot"}]})", "messages[0].role"},
      {R"({"messages": [{"role": "user", "content": [{"type": "input_audio"}]}]})", "messages[0].content[0].type"},
      {R"({"messages": [{"role": "user", "content": [{"type": "video_url"}]}]})", "messages[0].content[0].type"},
      {R"({"tools": [{"type": "web_search"}]})", "tools[0].type"},
      {R"({"tools": [{"function": {"name": "two words"}}]})", "tools[0].function.name"},
      {R"({"tool_choice": "any"})", "tool_choice"},
      {R"({"response_format": {"type": "yaml"}})", "response_format.type"},
      {R"({"response_format": {"type": "json_schema"}})", "response_format.json_schema.schema"},
      {R"({"response_format": {"type": "json_object"}, "regex": "a"})", "regex"},
      {R"({"guided_json": {"type": "object"}})", "guided_json"},
      {R"({"thinking_token_budget": -2})", "thinking_token_budget"},
      {R"({"logit_bias": {"5": 1}})", "logit_bias"},
      {R"({"min_tokens": -1})", "min_tokens"},
      {R"({"diffusion_sampler": "other"})", "diffusion_sampler"},
      {R"({"documents": [{"text": "a"}]})", "documents"},
      {R"({"continue_final_message": true, "add_generation_prompt": true})", "add_generation_prompt"},
      {R"({"functions": [{}]})", "functions"},
      {R"({"modalities": ["text", "audio"]})", "modalities[1]"},
      {R"({"top_logprobs": 2})", "top_logprobs"},
      {R"({"logprobs": true, "top_logprobs": 21})", "top_logprobs"},
      {R"({"n": 0})", "n"},
      {R"({"x_diffusion_drafts": true})", "x_diffusion_drafts"},
      {R"({"diffusion_pinned": [0]})", "diffusion_pinned"},
      {R"({"vllm_xargs": {"diffusion_seed_canvas": [5], "diffusion_pinned": [1]}})", "vllm_xargs.diffusion_pinned[0]"},
      {R"({"vllm_xargs": {"diffusion_read_only": true}})", "vllm_xargs.diffusion_read_only"},
      {R"({"fill": "{{1}}", "prediction": {"content": "a"}})", "fill"},
      {R"({"stop": [1]})", "stop[0]"},
      {R"({"temperature": -1})", "temperature"},
      {R"({"diffusion_threshold": 2})", "diffusion_threshold"},
      {R"({"reasoning_effort": "some"})", "reasoning_effort"},
  };
  for (const auto& [fields, field] : cases) EXPECT_EQ(field_at_fault(protocol::parse_chat, fields), field);
  EXPECT_EQ(field_at_fault(protocol::parse_completion, R"({"echo": true})"), "echo");
  EXPECT_EQ(field_at_fault(protocol::parse_completion, R"({"prompt": ["a", []]})"), "prompt[1]");
  EXPECT_EQ(field_at_fault(protocol::parse_completion, R"({"prompt": [[1, 2]], "echo": false, "suffix": ""})"), "none");
}

TEST(RequestFields, EachProtocolGivesTheSamePromptForTheSameConversation) {
  const auto prompt = [](decltype(&protocol::parse_chat) parse, const std::string& body) {
    return render_prompt(demo_tokenizer(), parse(body, {}).request, 8192).tokens;
  };
  const Tokens wanted = prompt(protocol::parse_chat, R"({
    "tools": [{"function": {"name": "tide", "description": "Height.", "parameters": {"type": "object"}}}],
    "response_format": {"type": "json_object", "schema": {"type": "object"}},
    "messages": [
      {"role": "system", "content": "Be brief."},
      {"role": "user", "content": [{"type": "image_url", "image_url": "data:image/png;base64,AAAA"}, "Brest?"]},
      {"role": "assistant", "reasoning": "Look.", "content": "Wait.",
       "tool_calls": [{"id": "c", "function": {"name": "tide", "arguments": {"at": "Brest"}}}]},
      {"role": "tool", "tool_call_id": "c", "content": "4"}]})");
  EXPECT_EQ(prompt(protocol::parse_message, read_file("tests/fuzz/seeds/message.json")), wanted);
  EXPECT_EQ(prompt(protocol::parse_response, read_file("tests/fuzz/seeds/response.json")), wanted);
  EXPECT_EQ(prompt(protocol::parse_ollama_chat, read_file("tests/fuzz/seeds/ollama.json")), wanted);
}

RC_GTEST_PROP(RequestFields, AnyFieldMayHoldAnything, ()) {
  const std::array seeds{std::pair{"request", &protocol::parse_chat}, std::pair{"message", &protocol::parse_message},
                         std::pair{"response", &protocol::parse_response},
                         std::pair{"questions", &protocol::parse_questions},
                         std::pair{"ollama", &protocol::parse_ollama_chat}};
  const auto& [name, parse] = seeds[*rc::gen::resize(100, rc::gen::inRange<std::size_t>(0, seeds.size()))];
  const protocol::Defaults defaults{
      .tokenize = [](std::string_view text, bool /*markers*/) { return demo_tokenizer().encode(text); }};
  json body = json::parse(read_file(std::string("tests/fuzz/seeds/") + name + ".json"));
  const json leaves = body.flatten();
  json::json_pointer place(std::next(leaves.begin(), *rc::gen::inRange<int>(0, static_cast<int>(leaves.size()))).key());
  if (*rc::gen::arbitrary<bool>()) place = place.parent_pointer();
  body[place] =
      json::parse(*rc::gen::element<std::string>("0", "-1", "1e300", "null", "true", "\"\"", "[[]]", "{\"type\": {}}"));
  const std::string message = error_of(
      ErrorKind::invalid, [&] { render_prompt(demo_tokenizer(), parse(body.dump(), defaults).request, 8192); });
  RC_ASSERT(message == "no error" || message.find(';') != std::string::npos);
}

}  // namespace
}  // namespace fresco::test
