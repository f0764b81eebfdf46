#include "quant/matrix.h"

#include <gtest/gtest.h>
#include <rapidcheck/gtest.h>

#include <cmath>

#include "quant/small_floats.h"
#include "support/backend_fixture.h"

namespace fresco::test {
namespace {

Matrix gaussian(int rows, int columns, float deviation = 0.02F) {
  std::mt19937 generator(rows);
  std::normal_distribution<float> normal(0, deviation);
  Floats values(area(rows, columns));
  for (float& value : values) value = normal(generator);
  return matrix_of(values, columns);
}

double relative_error(const Floats& actual, const Floats& expected) {
  double error = 0;
  double size = 0;
  for (std::size_t i = 0; i < actual.size(); ++i) {
    error += std::pow(actual[i] - expected[i], 2);
    size += std::pow(expected[i], 2);
  }
  return std::sqrt(error / size);
}

TEST(Bf16Test, RoundsToNearestEvenAndKeepsNan) {
  EXPECT_EQ(to_float(to_bf16(1 + 0x1p-8F)), 1);
  EXPECT_EQ(to_float(to_bf16(1 + 3 * 0x1p-8F)), 1 + 0x1p-6F);
  EXPECT_TRUE(std::isnan(to_float(to_bf16(std::bit_cast<float>(0x7FFFFFFF)))));
  EXPECT_TRUE(std::isnan(to_float(to_bf16(std::bit_cast<float>(0x7F800001)))));
}

void check_rounding(int largest_code, float (*from)(std::uint8_t), std::uint8_t (*to)(float)) {
  for (int code = 0; code < largest_code; ++code) {
    const float middle = (from(code) + from(code + 1)) / 2;
    EXPECT_EQ(to(std::nextafter(middle, 0.0F)), code);
    EXPECT_EQ(to(middle), code + code % 2);
    EXPECT_EQ(to(std::nextafter(middle, INFINITY)), code + 1);
    EXPECT_EQ(from(to(-from(code + 1))), -from(code + 1));
  }
  EXPECT_EQ(to(1e30F), largest_code);
}

float from_e2m1(std::uint8_t code) {
  return static_cast<float>(kNvfp4.code_table().levels[code]) * kNvfp4.code_table().unit;
}

TEST(SmallFloats, RoundToNearestEvenAndSaturate) {
  check_rounding(0x7E, from_e4m3, to_e4m3);
  check_rounding(7, from_e2m1, to_e2m1);
  EXPECT_EQ(from_e4m3(1), 0x1p-9F);
  EXPECT_EQ(from_e4m3(0x7E), kLargestE4m3);
  EXPECT_EQ(from_e2m1(7), kLargestE2m1);
  EXPECT_TRUE(std::isnan(from_e4m3(to_e4m3(NAN))));
}

RC_GTEST_PROP(Codes, ComeBackFromTheirStreamOfBits, ()) {
  const int bits = *rc::gen::inRange(2, 9);
  const std::size_t eights = *rc::gen::inRange(1, 9);
  const auto codes = *rc::gen::container<std::vector<std::uint8_t>>(
      8 * eights, rc::gen::cast<std::uint8_t>(rc::gen::resize(100, rc::gen::inRange(0, 1 << bits))));
  std::vector<std::uint8_t> packed(eights * bits);
  std::vector<std::uint8_t> unpacked(codes.size());
  pack_codes(bits, codes, packed.data());
  unpack_codes(bits, packed.data(), unpacked);
  RC_ASSERT(unpacked == codes);
}

TEST(MatrixTest, EachEncodingErrsAsItsBitsSuggest) {
  const Matrix source = gaussian(32, 256);
  for (const auto& [encoding, error] :
       {std::pair{affine(8), 0.0055}, {kFp8, 0.0248}, {affine(4), 0.083}, {kNvfp4, 0.084}, {affine(3), 0.170}}) {
    EXPECT_NEAR(relative_error(values_of(source.recoded(encoding)), values_of(source)), error, error / 30)
        << encoding.bits;
  }
}

TEST(MatrixTest, AGroupIsRoundedAsItWouldBeAlone) {
  const Matrix source = gaussian(1, 11 * 64);
  const Floats whole = values_of(source.recoded(affine(3)));
  for (int first = 0; first < source.columns(); first += 64) {
    EXPECT_EQ(values_of(source.some_columns(first, 64).recoded(affine(3))), Floats(&whole[first], &whole[first] + 64));
  }
}

TEST(MatrixTest, ValuesThatHaveACodeAreKept) {
  Floats values(64);
  for (int i = 0; i < 64; ++i) values[i] = static_cast<float>(i % 16) / 8 - 1;
  EXPECT_EQ(values_of(matrix_of(values, 64).recoded(affine(4))), values);
  for (int i = 0; i < 64; ++i) values[i] = from_e2m1(i % 16) * 3;
  EXPECT_EQ(values_of(matrix_of(values, 64).recoded(kNvfp4)), values);
  std::ranges::fill(values, 0.75F);
  EXPECT_EQ(values_of(matrix_of(values, 64).recoded(affine(4))), values);
}

TEST(MatrixTest, ZerosStayZerosAndDamageStaysVisible) {
  for (const Encoding encoding : {kFp8, kNvfp4, affine(4), kIq4, centred(3)}) {
    Floats values(128);
    EXPECT_EQ(values_of(matrix_of(values, 64).recoded(encoding)), values);
    for (const float bad : {NAN, INFINITY}) {
      values[70] = bad;
      EXPECT_FALSE(std::isfinite(values_of(matrix_of(values, 64).recoded(encoding))[70])) << encoding.bits;
    }
  }
}

TEST(MatrixTest, Nvfp4ScalesEachTensorForItself) {
  const Matrix small = gaussian(4, 64, 1e-7F);
  Floats values = values_of(Matrix::stack({small, gaussian(4, 64, 100)}).recoded(kNvfp4, 2));
  values.resize(values.size() / 2);
  EXPECT_LT(relative_error(values, values_of(small)), 0.12);
}

TEST(MatrixTest, AStackKeepsTheValuesOfUnlikeAffineParts) {
  const std::vector parts{gaussian(2, 128).recoded(affine(4, 32)), gaussian(1, 128).recoded(affine(6, 16)),
                          gaussian(3, 128).recoded(affine(3, 128))};
  Floats expected;
  for (const Matrix& part : parts) std::ranges::copy(values_of(part), std::back_inserter(expected));
  const Matrix stack = Matrix::stack(parts);
  EXPECT_EQ(stack.encoding(), affine(6, 16));
  EXPECT_EQ(values_of(stack.recoded(runnable(stack.encoding()))), expected);
  EXPECT_EQ(Matrix::stack({parts[0], gaussian(1, 128)}).encoding(), kBf16);
}

TEST(MatrixTest, AStackKeepsTheValuesOfCentredPartsAndOfTables) {
  for (const auto& [first, second, both] : {std::tuple{centred(3), affine(4, 32), affine(4, 16)},
                                            {centred(6), centred(3), affine(6, 16)},
                                            {kIq4, affine(5, 32), affine(8, 32)},
                                            {kMxfp4, centred(6), affine(8, 16)}}) {
    const std::vector parts{gaussian(2, 128).recoded(first), gaussian(1, 128).recoded(second)};
    Floats expected;
    for (const Matrix& part : parts) std::ranges::copy(values_of(part), std::back_inserter(expected));
    EXPECT_LT(relative_error(values_of(parts[0]), values_of(gaussian(2, 128))), 0.2);
    EXPECT_EQ(Matrix::stack(parts).encoding(), both);
    EXPECT_EQ(values_of(Matrix::stack(parts)), expected);
  }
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
