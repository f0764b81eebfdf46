// test_decoders.py sets the decoders' pixels beside Pillow's.
#include <algorithm>

#include "image/decode.h"
#include "image/resize.h"
#include "support/files.h"

namespace fresco::test {
namespace {

Picture load(const std::string& name) { return decode_image(read_file("tests/parity/" + name), name); }

TEST(Resize, GivesWhatTransformersDoes) {
  for (const std::string name : {"tiles-tall", "noise-square"}) {
    const Picture picture = load(name + ".png");
    const Picture expected = load(name + ".resized.png");
    const Picture actual = resize(picture, fit_to_budget(picture.size, 70, 48));
    ASSERT_EQ(actual.size, expected.size);
    int largest = 0;
    for (std::size_t i = 0; i < actual.pixels.size(); ++i)
      largest = std::max(largest, std::abs(actual.pixels[i] - expected.pixels[i]));
    EXPECT_LE(largest, 2) << name;
  }
}

TEST(Resize, KeepsTheShapeWithinTheBudget) {
  EXPECT_EQ(fit_to_budget({1, 1}, 280, 48), (Size{768, 768}));
  EXPECT_EQ(fit_to_budget({4000, 3000}, 280, 48), (Size{912, 672}));
  EXPECT_EQ(fit_to_budget({1000, 3}, 70, 48), (Size{70 * 48, 48}));
  EXPECT_EQ(fit_to_budget({1, 65535}, 1120, 48), (Size{48, 1120 * 48}));
}

TEST(Resize, AFlatColourStaysFlatAtAwkwardSizes) {
  for (const auto& [from, to] : {std::pair{Size{1, 1}, Size{48, 5}}, {{1001, 9}, {7, 50}}, {{13, 500}, {13, 1}}}) {
    Picture picture = Picture::blank(from);
    for (std::size_t i = 0; i < picture.pixels.size(); ++i) picture.pixels[i] = static_cast<std::uint8_t>(i % 3 * 127);
    const Picture out = resize(picture, to);
    for (std::size_t i = 0; i < out.pixels.size(); ++i) ASSERT_EQ(out.pixels[i], i % 3 * 127);
  }
}

}  // namespace
}  // namespace fresco::test
