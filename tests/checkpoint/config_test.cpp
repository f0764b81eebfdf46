#include "checkpoint/config.h"

#include <gtest/gtest.h>
#include <rapidcheck/gtest.h>

#include <nlohmann/json.hpp>

#include "checkpoint/synthetic.h"
#include "support/files.h"

namespace fresco::test {
namespace {

using nlohmann::json;
using testing::HasSubstr;

json demo_config() { return json::parse(read_file(std::filesystem::path(kDemoModel) / "config.json")); }

Config read(const std::string& text) {
  const TempFolder folder;
  folder.write("config.json", text);
  return config_in(folder.path());
}

Config read_patched(const char* patch) {
  json config = demo_config();
  config.merge_patch(json::parse(patch));
  return read(config.dump());
}

auto sizes(const AttentionConfig& a) { return std::tuple(a.kv_heads, a.head_size, a.rope_theta, a.rotated_pairs); }

auto sizes(const Config& c) {
  return std::tuple(c.vocabulary, c.hidden, c.mlp_width, c.experts, c.expert_width, c.top_k, c.heads, sizes(c.sliding),
                    sizes(c.global), c.layer_is_global, c.window, c.context, c.canvas_length, c.epsilon, c.softcap);
}

TEST_F(WithTestData, TheSyntheticModelHasTheRealShape) {
  const Config real = config_in(data("formats/google"));
  EXPECT_EQ(sizes(synthetic_config(30)), sizes(real));
  EXPECT_THAT(real.generation.stop_tokens, testing::ElementsAre(1, 106, 50));
}

TEST_F(WithTestData, TheSyntheticTowerHasTheRealShape) {
  const auto tower = [](const VisionConfig& c) {
    return std::tuple(c.hidden, c.mlp_width, c.layers, c.heads, c.pool_side, c.positions, c.default_budget,
                      c.rope_theta, c.epsilon);
  };
  EXPECT_EQ(tower(synthetic_vision_config()),
            tower(read_vision_config(Field::read(data("formats/google/config.json"))).value_or(VisionConfig{})));
}

TEST(ConfigTest, ReadsSizesAsTransformersSavesThem) {
  const Config saved = read_patched(R"({"text_config": {"global_head_dim": null, "num_global_key_value_heads": null,
      "per_layer_config": {"03": {"head_dim": 512, "num_key_value_heads": 1}}}})");
  EXPECT_EQ(sizes(saved), sizes(config_in(kDemoModel)));
}

TEST(ConfigTest, AByteOrderMarkChangesNothing) {
  EXPECT_EQ(sizes(read("\uFEFF" + demo_config().dump(2))), sizes(config_in(kDemoModel)));
}

TEST(ConfigTest, WithoutAGenerationConfigTheModelsStopTokensHold) {
  EXPECT_THAT(read_patched("{}").generation.stop_tokens, testing::ElementsAre(1, 106));
  EXPECT_THAT(read_patched(R"({"eos_token_id": 1})").generation.stop_tokens, testing::ElementsAre(1));
}

TEST(ConfigTest, RefusesByNameAndSaysWhatIsSupported) {
  const std::vector<std::pair<const char*, const char*>> cases{
      {R"({"model_type": "llama"})", R"(model_type is "llama"; fresco supports "diffusion_gemma")"},
      {R"({"model_type": "gemma4"})", "enable_moe_block is missing; fresco supports true: of Gemma 4, only"},
      {R"({"model_type": "gemma4", "text_config": {"enable_moe_block": true, "attention_k_eq_v": true}})",
       "hidden_size_per_layer_input is missing"},
      {R"({"model_type": null})", "model_type is missing"},
      {R"({"text_config": 3})", "text_config is 3; fresco supports an object"},
      {R"({"eos_token_id": [1, 5000]})", "eos_token_id[1] is 5000"},
      {R"({"text_config": {"num_attention_heads": 0}})",
       "num_attention_heads is 0; fresco supports a whole number from 1"},
      {R"({"text_config": {"top_k_experts": 17}})", "top_k_experts is 17; fresco supports a whole number from 1 to 16"},
      {R"({"text_config": {"num_key_value_heads": 3}})", "num_key_value_heads is 3; fresco supports a divisor"},
      {R"({"text_config": {"head_dim": 128}})", "head_dim is 128; fresco supports 256 or 512"},
      {R"({"text_config": {"hidden_size": 100}})", "hidden_size is 100; fresco supports a multiple of 128"},
      {R"({"text_config": {"vocab_size": "1024"}})", R"(vocab_size is "1024")"},
      {R"({"text_config": {"num_hidden_layers": 5}})", "layer_types is a list of 4"},
      {R"({"text_config": {"attention_bias": true}})", "attention_bias is true; fresco supports false"},
      {R"({"text_config": {"rope_parameters": {"full_attention": {"rope_type": "yarn"}}}})", R"(rope_type is "yarn")"},
  };
  for (const auto& [patch, message] : cases) {
    EXPECT_THAT(error_of(ErrorKind::checkpoint, [&] { read_patched(patch); }), HasSubstr(message));
  }
  EXPECT_THAT(error_of(ErrorKind::checkpoint, [] { read("{\"a\":"); }), HasSubstr("config.json is not valid JSON"));
}

RC_GTEST_PROP(ConfigTest, AnyFieldMayHoldAnything, ()) {
  json config = demo_config();
  const json fields = config.flatten();
  const auto field = std::next(fields.begin(), *rc::gen::inRange<int>(0, static_cast<int>(fields.size())));
  config[json::json_pointer(field.key())] = json::parse(*rc::gen::element<std::string>(
      "0", "-1", "0.5", "1e300", "18446744073709551615", "null", "true", "\"x\"", "[]", "{}"));
  const std::string message = error_of(ErrorKind::checkpoint, [&] { read(config.dump()); });
  RC_ASSERT(message == "no error" || message.find("fresco supports") != std::string::npos);
}

}  // namespace
}  // namespace fresco::test
