#include "cli/live_canvas.h"

#include <gmock/gmock.h>

#include "cli/typesetter.h"
#include "support/markdown_texts.h"

namespace fresco::test {
namespace {

using cli::LiveCanvas;
using testing::ElementsAre;

constexpr cli::ScreenSize kScreen{.columns = 31, .rows = 6};
constexpr std::string_view kStartOfDraft = "\r\x1B[J\x1B[?7l";

std::vector<std::string> lines_of(std::string_view text, int columns) {
  std::vector<std::string> lines;
  for (const cli::Line& line : cli::typeset(text, {}, {.columns = columns})) {
    std::string& painted = lines.emplace_back(cli::paint(line, false));
    painted.erase(painted.find_last_not_of(' ') + 1);
  }
  return lines;
}

/// Returns what stays on the terminal once the pieces have been committed one by one.
std::string printed_for_good(const std::vector<std::string_view>& pieces) {
  constexpr std::size_t kEraseBytes = 4;
  LiveCanvas canvas(LiveCanvas::Look::markdown);
  std::string printed;
  for (const std::string_view piece : pieces) {
    const std::string drawing = canvas.commit({.text = std::string(piece), .settled = true}, kScreen);
    printed += drawing.substr(kEraseBytes, drawing.rfind(kStartOfDraft) - kEraseBytes);
  }
  return printed + canvas.finish(kScreen).substr(kEraseBytes);
}

/// Whether a list is tight shows only with a later item, so the blank lines between items may differ.
std::string without_blank_lines(std::string text) {
  const auto repeats = std::ranges::unique(text, [](char one, char next) { return one == '\n' && next == '\n'; });
  text.erase(repeats.begin(), repeats.end());
  return text;
}

TEST(Typesetter, ListsAndQuotesHang) {
  EXPECT_THAT(lines_of("## Plan\n9. mix the lime well\n10. paint\n    - fast\n\n> wet on wet plaster", 16),
              ElementsAre("Plan", "", "9. mix the lime", "   well", "10. paint", "    • fast", "", "│ wet on wet",
                          "│ plaster"));
}

TEST(Typesetter, ATableIsAlignedAndWrapsInItsWidestColumn) {
  EXPECT_THAT(lines_of("name | kg\n-|-:\nocré | 7\nburnt sienna | 120", 14),
              ElementsAre("name     │  kg", "─────────┼────", "ocré     │   7", "burnt    │ 120", "sienna   │"));
}

TEST(Typesetter, ALinkShowsItsAddressOnce) {
  EXPECT_THAT(lines_of("[a](https://b.example) https://c.example", 80),
              ElementsAre("a (https://b.example) https://c.example"));
}

TEST(LiveCanvas, MarkdownThatComesInPiecesIsPrintedAsIfItCameWhole) {
  for (int seed = 0; seed < 1000; ++seed) {
    std::mt19937 random(seed);
    const std::vector<std::string_view> pieces = random_markdown(random);
    std::string whole;
    for (const std::string_view piece : pieces) whole += piece;
    ASSERT_EQ(without_blank_lines(printed_for_good(pieces)), without_blank_lines(printed_for_good({whole}))) << whole;
  }
}

TEST(LiveCanvas, AReplyThatOutgrowsTheParsersLimitsIsStillPrintedWhole) {
  const std::string digits(3000, '0');
  const std::string blank_lines(3000, '\n');
  EXPECT_THAT(printed_for_good({"first\n\nsecond\n\nthird\n\n", digits, blank_lines, "last"}),
              testing::AllOf(testing::StartsWith("first\n\nsecond\n\nthird\n"), testing::EndsWith("last\n")));
}

TEST(LiveCanvas, ADraftStaysInViewBelowATableThatIsTallerThanTheScreen) {
  LiveCanvas canvas(LiveCanvas::Look::markdown);
  canvas.commit({.text = "a|b\n-|-\n1|1\n2|2\n3|3\n4|4\n5|5\n6|6\n", .settled = true}, kScreen);
  const std::string drawing = canvas.show(std::array{DraftSpan{.text = "new|7"}}, kScreen);
  EXPECT_THAT(drawing, testing::HasSubstr("\x1B[0;2mnew"));
  EXPECT_LT(std::ranges::count(drawing, '\n'), kScreen.rows - 1);
}

}  // namespace
}  // namespace fresco::test
