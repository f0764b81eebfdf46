#pragma once

#include <array>
#include <random>
#include <string_view>
#include <vector>

namespace fresco::test {

/// Returns the pieces of a random text that is dense with Markdown's markup, much of it left open.
inline std::vector<std::string_view> random_markdown(std::mt19937& random) {
  constexpr auto kPieces = std::to_array<std::string_view>({"\n",       "\n",
                                                            "\n",       "\n\n",
                                                            "word ",    "and some more words ",
                                                            "é語",      "#",
                                                            " ",        "- ",
                                                            "1. ",      "> ",
                                                            "    ",     "\t",
                                                            "```",      "`",
                                                            "*",        "**",
                                                            "~~",       "---",
                                                            "===",      "a | b",
                                                            "\n-|-:\n", "|",
                                                            "[",        "](https://a.example)",
                                                            "](b)",     "<div>",
                                                            "<br>",     "&amp;",
                                                            "\\"});
  std::vector<std::string_view> pieces(1 + random() % 60);
  for (std::string_view& piece : pieces) piece = kPieces[random() % kPieces.size()];
  return pieces;
}

}  // namespace fresco::test
