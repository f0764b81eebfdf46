#include "quant/matrix.h"

#include <gtest/gtest.h>

#include <cmath>

namespace fresco::test {
namespace {

Matrix counting(int rows, int columns, int start) {
  return {rows, columns, [=](std::size_t first, std::span<Bf16> out) {
            for (Bf16& value : out) value = {static_cast<std::uint16_t>(start + first++)};
          }};
}

TEST(Bf16Test, RoundsToNearestEvenAndKeepsNan) {
  EXPECT_EQ(to_float(to_bf16(1 + 0x1p-8F)), 1);
  EXPECT_EQ(to_float(to_bf16(1 + 3 * 0x1p-8F)), 1 + 0x1p-6F);
  EXPECT_TRUE(std::isnan(to_float(to_bf16(std::bit_cast<float>(0x7FFFFFFF)))));
  EXPECT_TRUE(std::isnan(to_float(to_bf16(std::bit_cast<float>(0x7F800001)))));
}

TEST(MatrixTest, AStackReadsAcrossItsParts) {
  const Matrix stack = Matrix::stack({counting(2, 3, 0), counting(1, 3, 6), counting(3, 3, 9)});
  ASSERT_EQ(stack.rows(), 6);
  for (std::size_t first = 0; first < stack.size(); ++first) {
    for (std::size_t count = 1; first + count <= stack.size(); ++count) {
      std::vector<Bf16> out(count);
      stack.read(first, out);
      for (std::size_t i = 0; i < count; ++i) ASSERT_EQ(out[i].bits, first + i);
    }
  }
}

TEST(MatrixTest, ThreadsShareALongRead) {
  ThreadPool pool(3);
  std::vector<Bf16> out(1'200'001);
  counting(2000, 1000, 0).read(pool, 5, out);
  for (std::size_t i = 0; i < out.size(); ++i) ASSERT_EQ(out[i].bits, static_cast<std::uint16_t>(5 + i));
}

TEST(MatrixTest, OnlyAlignedBf16IsUsedInPlace) {
  const auto storage = std::make_shared<std::array<float, 2>>();
  const auto at = [&](int offset) {
    return std::shared_ptr<const char>(storage, reinterpret_cast<const char*>(storage->data()) + offset);
  };
  EXPECT_NE(Matrix(1, 2, NumberType::bf16, at(2)).resident(), nullptr);
  EXPECT_EQ(Matrix(1, 2, NumberType::bf16, at(1)).resident(), nullptr);
  EXPECT_EQ(Matrix(1, 2, NumberType::f16, at(0)).resident(), nullptr);
}

}  // namespace
}  // namespace fresco::test
