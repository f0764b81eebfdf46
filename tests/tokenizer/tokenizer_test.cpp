#include "tokenizer/tokenizer.h"

#include <gtest/gtest.h>
#include <rapidcheck/gtest.h>

#include <nlohmann/json.hpp>
#include <sstream>

#include "base/text.h"
#include "support/files.h"
#include "tokenizer/decoder.h"

namespace fresco::test {
namespace {

using nlohmann::json;
using testing::HasSubstr;

bool is_marker(const Tokenizer& tokenizer, Token token) {
  return tokenizer.piece(token).kind == Tokenizer::Piece::Kind::marker;
}

TEST_F(WithTestData, TokenizerMatchesThePublishedVectors) {
  if (!exists(data("formats/tokenizer/vectors.json"))) GTEST_SKIP() << "FRESCO_TEST_DATA has no vectors.json";
  const Tokenizer& tokenizer = real_tokenizer();
  const json vectors = json::parse(read_file(data("formats/tokenizer/vectors.json")));
  ASSERT_EQ(vectors["encode"].size(), 66);
  for (const json& vector : vectors["encode"]) {
    const std::string text = vector["text"];
    const Tokens ids = vector["ids"];
    EXPECT_EQ(tokenizer.encode_with_markers(text), ids) << vector["name"];
    EXPECT_EQ(tokenizer.encode(text), vector.value("ids_markers_as_text", ids)) << vector["name"];
    EXPECT_EQ(decode(tokenizer, ids), vector.value("decoded", text)) << vector["name"];
  }
  ASSERT_EQ(vectors["decode"].size(), 8);
  for (const json& vector : vectors["decode"]) {
    Tokens ids = vector["ids"];
    EXPECT_EQ(decode(tokenizer, ids), vector["text"].get<std::string>());
    std::erase_if(ids, [&](Token token) { return is_marker(tokenizer, token); });
    EXPECT_EQ(decode(tokenizer, ids), vector["text_skip_special"].get<std::string>());
  }
}

TEST_F(WithTestData, TokenizerMatchesGgmlsVectors) {
  constexpr std::string_view kSeparator = "\n__ggml_vocab_test__\n";
  std::string texts = read_file(data("formats/tokenizer/ggml-vocab-gemma-4.gguf.inp"));
  std::istringstream lines(read_file(data("formats/tokenizer/ggml-vocab-gemma-4.gguf.out")));
  int count = 0;
  for (std::string line; std::getline(lines, line); ++count) {
    std::istringstream ids(line);
    const std::string text = texts.substr(0, texts.find(kSeparator));
    texts.erase(0, text.size() + kSeparator.size());
    EXPECT_EQ(real_tokenizer().encode(text), Tokens(std::istream_iterator<Token>(ids), {})) << text;
  }
  EXPECT_EQ(count, 46);
}

TEST_F(WithTestData, ATokenMaySpanASpaceAnywhereInALongText) {
  const Tokens spanning = real_tokenizer().encode("> </");
  ASSERT_EQ(spanning.size(), 1);
  for (int digits = 0; digits < 80; ++digits) {
    EXPECT_EQ(real_tokenizer().encode(std::string(digits, '1') + "> </").back(), spanning.front());
    EXPECT_EQ(real_tokenizer().encode(std::string(digits, '1') + "    ").size(), digits + 1);
  }
}

RC_GTEST_PROP(TokenizerTest, TextComesBackAndNeverHoldsAMarker, ()) {
  const auto piece = rc::gen::element<std::string>(" ", "the", " sky", "\n", "é", "🦙", "中", "<", "|", "turn", ">",
                                                   "<bos>", "<turn|>", "<|channel>", "<0x41>", std::string(1, '\0'));
  std::string text;
  for (const std::string& part : *rc::gen::container<std::vector<std::string>>(piece)) text += part;
  const Tokenizer& tokenizer = demo_tokenizer();
  const Tokens ids = tokenizer.encode(text);
  RC_ASSERT(std::ranges::none_of(ids, [&](Token token) { return is_marker(tokenizer, token); }));
  RC_ASSERT(decode(tokenizer, ids) == text);
  RC_ASSERT(decode(tokenizer, tokenizer.encode_with_markers(text)) == text);
}

RC_GTEST_PROP(TokenizerTest, AnyIdsDecodeToValidText, ()) {
  const auto ids = *rc::gen::container<Tokens>(rc::gen::resize(100, rc::gen::inRange(0, 1024)));
  RC_ASSERT(is_utf8(decode(demo_tokenizer(), ids)));
}

TEST(TokenizerTest, RefusesAFileThatDoesNotSuitTheModel) {
  const auto refusal = [](const char* patch, int vocabulary) {
    json file = json::parse(read_file(std::filesystem::path(kDemoModel) / "tokenizer.json"));
    file.merge_patch(json::parse(patch));
    const TempFolder folder;
    folder.write("tokenizer.json", file.dump());
    return error_of(ErrorKind::checkpoint,
                    [&] { Tokenizer(Field::read(folder.path() / "tokenizer.json"), vocabulary); });
  };
  EXPECT_THAT(refusal("{}", 960), HasSubstr("ids below config.json's vocab_size (960)"));
  EXPECT_THAT(refusal(R"({"added_tokens": [{"id": 1024, "content": "<x>"}]})", 1024),
              HasSubstr("added_tokens[0].id is 1024"));
  EXPECT_THAT(refusal(R"({"model": {"type": "Unigram"}})", 1024), HasSubstr("model.type"));
  EXPECT_THAT(refusal(R"({"model": {"vocab": {"<0x41>": null}}})", 1024), HasSubstr("<0x41> is missing"));
  EXPECT_THAT(refusal(R"({"model": {"merges": [["no", "such"]]}})", 1024), HasSubstr("entry 0"));
}

}  // namespace
}  // namespace fresco::test
