#include "engine/picture_cache.h"

#include <gtest/gtest.h>

#include "image/picture.h"

namespace fresco::test {
namespace {

TEST(PictureCacheTest, KeepsThePicturesThatWereUsedLastWithinItsBytes) {
  const auto pixels = std::make_shared<const Picture>(Picture::blank({4, 4}));
  PictureCache cache(2 * pixels->pixels.size());
  cache.add(Digest{1}, {.tokens = 1, .picture = pixels});
  cache.add(Digest{2}, {.tokens = 2, .picture = pixels});
  EXPECT_EQ(cache.find(Digest{1}).value_or(PromptPicture{}).tokens, 1);
  cache.add(Digest{3}, {.tokens = 3, .picture = pixels});
  EXPECT_TRUE(cache.find(Digest{1}));
  EXPECT_FALSE(cache.find(Digest{2}));
  EXPECT_TRUE(cache.find(Digest{3}));
}

}  // namespace
}  // namespace fresco::test
