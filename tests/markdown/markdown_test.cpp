#include "markdown/markdown.h"

#include <fmt/format.h>
#include <gmock/gmock.h>

#include <array>
#include <random>

#include "base/text.h"
#include "support/markdown_texts.h"

namespace fresco::test {
namespace {

using markdown::Kind;
using markdown::Node;

Node parse(std::string_view text) { return markdown::parse(std::array{text}); }

template <class Visit>
void walk(const Node& node, const Visit& visit, int depth = 0) {
  visit(node, depth);
  for (const Node& child : node.children) walk(child, visit, depth + 1);
}

std::string text_of(const Node& root, std::optional<int> piece = {}) {
  std::string text;
  walk(root, [&](const Node& node, int /*depth*/) {
    if (node.kind == Kind::text && node.piece == piece.value_or(node.piece)) text += node.text;
  });
  return text;
}

std::vector<std::string> texts_of_kind(const Node& root, Kind kind) {
  std::vector<std::string> texts;
  walk(root, [&](const Node& node, int /*depth*/) {
    if (node.kind == kind) texts.push_back(node.text);
  });
  return texts;
}

/// Spells a tree so that it does not matter where its text is split.
std::string outline(const Node& node) {
  if (node.kind == Kind::text) return node.text;
  std::string text = fmt::format("<{} {}>", static_cast<int>(node.kind), node.text);
  for (const Node& child : node.children) text += outline(child);
  return text + "</>";
}

std::string repeated(std::string_view text, int times) {
  std::string all;
  for (int i = 0; i < times; ++i) all += text;
  return all;
}

TEST(Markdown, RawHtmlIsText) {
  for (const char* text :
       {"<script>alert(1)</script>", "a <img src=x onerror=b> c", "<!-- a note -->", "List<int> x"}) {
    EXPECT_EQ(text_of(parse(text)), text);
  }
}

TEST(Markdown, OnlyWebAndMailAddressesAreLinks) {
  const Node tree = parse(
      "[a](javascript:b) [c](JaVa&#115;cript:d) <vbscript:e> [f](//g.example) [h](data:text/html,i) [j](/api/k) "
      "![l](HTTP://m.example/n.png) www.o.example p@q.example");
  EXPECT_THAT(texts_of_kind(tree, Kind::link),
              testing::ElementsAre("HTTP://m.example/n.png", "http://www.o.example", "mailto:p@q.example"));
  EXPECT_THAT(text_of(tree), testing::StartsWith("a (javascript:b) c (JaVascript:d) vbscript:e f (//g.example)"));
}

TEST(Markdown, EachCharacterKnowsItsPiece) {
  const Node tree = markdown::parse(std::to_array<std::string_view>({"# Né\n\nSo **b", "öld", "", "** &lt;`x", "y`"}));
  EXPECT_EQ(text_of(tree, 0), "NéSo b");
  EXPECT_EQ(text_of(tree, 1), "öld");
  EXPECT_EQ(text_of(tree, 3), " <x");
  EXPECT_EQ(text_of(tree, 4), "y");
}

TEST(Markdown, DeepNestingBecomesText) {
  for (const std::string& text : {repeated("> ", 5000) + "core", repeated("- ", 5000) + "core",
                                  repeated("*a **a ", 2000) + "core" + repeated(" a** a*", 2000)}) {
    const Node tree = parse(text);
    walk(tree, [](const Node& /*node*/, int depth) { ASSERT_LE(depth, markdown::kMaxDepth); });
    EXPECT_THAT(text_of(tree), testing::HasSubstr("core"));
  }
}

TEST(Markdown, NestingThatWouldTakeQuadraticTimeIsNotParsed) {
  const std::string text = repeated("- ", 3000) + "core" + repeated("\n", 3000);
  EXPECT_EQ(text_of(parse(text)), text);
}

TEST(Markdown, ShortRowsCannotBePaddedIntoMillionsOfCells) {
  for (const std::string end : {"\n", "\r", "\r\n"}) {
    const auto table = [&](int size) {
      return parse(
          fmt::format("{1}{0}{2}{0}{3}", end, repeated("|a", size), repeated("|-", size), repeated("b" + end, size)));
    };
    EXPECT_EQ(texts_of_kind(table(100), Kind::cell).size(), 100U * 101);
    EXPECT_THAT(texts_of_kind(table(2000), Kind::cell), testing::IsEmpty());
  }
}

TEST(Markdown, WhereATextIsCutIntoPiecesChangesNothingElse) {
  for (int seed = 0; seed < 500; ++seed) {
    std::mt19937 random(seed);
    const std::vector<std::string_view> pieces = random_markdown(random);
    const Node tree = markdown::parse(pieces);
    std::string whole;
    for (const std::string_view piece : pieces) whole += piece;
    ASSERT_EQ(outline(tree), outline(parse(whole))) << whole;
    walk(tree, [&](const Node& node, int /*depth*/) {
      if (node.kind != Kind::text) return;
      EXPECT_TRUE(is_utf8(node.text) && node.piece < std::ssize(pieces)) << whole;
    });
  }
}

}  // namespace
}  // namespace fresco::test
