#include "base/text.h"

#include <gtest/gtest.h>
#include <rapidcheck/gtest.h>

#include "support/files.h"

namespace fresco::test {
namespace {

TEST(Text, TrimsAsPythonDoes) {
  EXPECT_EQ(trim("\u3000\x1F\n a \t b\u00A0\u0085 "), "a \t b");
  EXPECT_EQ(trim("\u200B x \uFEFF"), "\u200B x \uFEFF");
  EXPECT_EQ(trim("à"), "à") << "its last byte is that of a no-break space";
  EXPECT_EQ(trim(" \r\n"), "");
}

TEST(Text, NamesTheFirstBadByte) {
  EXPECT_THAT(error_of(ErrorKind::invalid, [] { require_utf8("caf\xE9!", "the file"); }),
              testing::StartsWith("the file is not valid UTF-8 at byte 3"));
}

TEST(Text, PrintableTextCannotSteerATerminal) {
  EXPECT_EQ(printable("é\t\n\x1B[2J\r\u009B\x7F\xFF!"), "é\t\n\uFFFD[2J\uFFFD\uFFFD\uFFFD\uFFFD!");
}

RC_GTEST_PROP(Text, AnyBytesBecomePrintable, (const std::vector<char>& bytes)) {
  const std::string text = printable({bytes.data(), bytes.size()});
  RC_ASSERT(is_utf8(text));
  RC_ASSERT(text.find('\x1B') == std::string::npos);
  RC_ASSERT(printable(text) == text);
}

}  // namespace
}  // namespace fresco::test
