// Against each format's own library, through the checkpoints that tools/layouts/make.py writes.
#include "base/host.h"
#include "checkpoint/safetensors.h"
#include "support/backend_fixture.h"
#include "support/files.h"

namespace fresco::test {
namespace {

using Layouts = testing::TestWithParam<std::string>;

TEST_P(Layouts, DecodeToTheLibrarysValues) {
  const std::optional<std::string> folder = environment_variable("FRESCO_TEST_LAYOUTS");
  if (!folder) GTEST_SKIP() << "FRESCO_TEST_LAYOUTS is not set";
  const std::unique_ptr<Checkpoint> checkpoint = open_checkpoint(*folder + "/" + GetParam());
  const RawTensors library = read_safetensors(*folder + "/" + GetParam() + ".values");
  ASSERT_GE(library.count(), 8);
  for (const std::string& name : library.untaken()) {
    const RawTensor& tensor = library.take(name);
    const Matrix matrix = checkpoint->matrix(name, tensor.shape);
    Floats expected(area(matrix.rows(), matrix.columns()));
    load_numbers(NumberType::f32, tensor.bytes.get(), 0, expected);
    EXPECT_LE(matrix.encoding().bits, 8) << name;
    // MXFP8 becomes FP8 with one scale for each row, which rounds the smallest values of a row.
    EXPECT_TRUE(is_close(values_of(matrix), expected, GetParam() == "mlx-mxfp8" ? 0x1p-17 : 3e-7)) << name;
  }
}

TEST(GgufLayout, BringsItsSamplerSettings) {
  const std::optional<std::string> folder = environment_variable("FRESCO_TEST_LAYOUTS");
  if (!folder) GTEST_SKIP() << "FRESCO_TEST_LAYOUTS is not set";
  const GenerationConfig settings = open_checkpoint(*folder + "/gemma4-q8_0.gguf")->config().generation;
  EXPECT_EQ(settings.top_k, 64);
  EXPECT_FLOAT_EQ(settings.top_p, 0.95F);
  EXPECT_EQ(open_checkpoint(*folder + "/q8_0.gguf")->config().generation.top_k, 0);
}

INSTANTIATE_TEST_SUITE_P(, Layouts,
                         testing::Values("mlx-4bit", "mlx-8bit", "mlx-3bit", "mlx-5bit", "mlx-mxfp4", "mlx-nvfp4",
                                         "mlx-mxfp8", "fp8-dynamic", "awq", "nvfp4-redhat", "nvfp4-nvidia", "q8_0.gguf",
                                         "k-quants.gguf"));

}  // namespace
}  // namespace fresco::test
