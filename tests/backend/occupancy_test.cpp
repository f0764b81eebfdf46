// Holds each portable kernel, as it was compiled for each architecture, against what an SM of that card has.
#include "backend/cuda/launch/occupancy.h"

#include <fmt/format.h>
#include <gtest/gtest.h>

#include <array>
#include <cstdio>
#include <map>
#include <regex>

#include "backend/cuda/launch/budgets.h"
#include "backend/cuda/launch/weight_tiles.h"
#include "base/handle.h"

namespace fresco::cuda {
namespace {

using Kernels = std::map<std::string, BlockResources>;

/// A kernel without launch bounds may be given a block of any size.
Kernels compiled_for(int capability) {
  const std::string command = fmt::format("{} --gpu-architecture sm_{} 2>&1", FRESCO_DUMP_KERNELS, capability);
  const Handle<std::FILE*, pclose> dump(
      popen(command.c_str(), "r"));  // NOLINT(*-command-processor): the build names it
  const std::regex kernel_name(R"(^(?:\.nv\.info\.| Function )(_Z\w+))");
  const std::regex usage(R"(REG:(\d+) .* SHARED:(\d+))");
  Kernels kernels;
  BlockResources* kernel = nullptr;
  int* attribute = nullptr;
  std::array<char, 4096> buffer{};
  while (std::fgets(buffer.data(), buffer.size(), dump.get()) != nullptr) {
    const std::string line = buffer.data();
    std::smatch match;
    if ((line.starts_with(".nv.info.") || line.starts_with(" Function")) &&
        std::regex_search(line, match, kernel_name)) {
      kernel = &kernels.try_emplace(match[1], BlockResources{.threads = kMaxBlockThreads}).first->second;
    }
    if (kernel == nullptr) continue;
    if (line.starts_with("  REG:") && std::regex_search(line, match, usage)) {
      kernel->registers = std::stoi(match[1]);
      // From sm_90 on, the figure includes the driver's share.
      kernel->shared_bytes = std::max(std::stoi(match[2]) - (capability >= 90 ? kDriverSharedBytes : 0), 0);
    }
    if (line.ends_with("EIATTR_MAX_THREADS\n")) attribute = &kernel->threads;
    if (line.ends_with("EIATTR_NUM_BARRIERS\n")) attribute = &kernel->barriers;
    if (constexpr std::string_view kValue = "\tValue:"; attribute != nullptr && line.starts_with(kValue)) {
      *std::exchange(attribute, nullptr) = std::stoi(line.substr(kValue.size()), nullptr, 16);
    }
  }
  return kernels;
}

/// The launches that a kernel must allow. A kernel without a budget has no dynamic shared memory.
std::vector<Budget> budgets_of(const std::string& name, const BlockResources& kernel) {
  const auto is = [&](const std::string& pattern) { return std::regex_search(name, std::regex(pattern)); };
  const std::string narrow_floats =
      fmt::format("FormatE({}|{})E", static_cast<int>(Format::fp8_as_bf16), static_cast<int>(Format::nvfp4));
  if (is("Int8Multiplier") || is(narrow_floats)) return {kGemmBudget, kGemmBudget.merged()};
  if (is("FloatMultiplier")) return {kLargeTileGemmBudget, kLargeTileGemmBudget.merged()};
  if (is("plain_gemm_kernel|logits_kernel")) return {kPlainGemmBudget};
  if (is("sm80.*attention_kernel")) return {kAttentionBudget};
  if (is("add_rms_norm_kernel")) return {{kNormBudget.threads, kNormBudget.shared_bytes - kernel.shared_bytes, 1}};
  return {{kernel.threads, 0, 1}};
}

using Occupancy = testing::TestWithParam<SmLimits>;

TEST_P(Occupancy, EachKernelGetsItsBlocks) {
  // An sm_86 runs the code for sm_80.
  const Kernels kernels = compiled_for(GetParam().capability == 86 ? 80 : GetParam().capability);
  if (kernels.empty()) GTEST_SKIP() << "this build has no code for that card";
  int with_budget = 0;
  for (const auto& [name, kernel] : kernels) {
    EXPECT_GT(kernel.registers, 0) << name;
    for (const Budget& budget : budgets_of(name, kernel)) {
      BlockResources block = kernel;
      block.threads = budget.threads;
      block.shared_bytes += budget.shared_bytes;
      EXPECT_GE(blocks_on_sm(GetParam(), block), budget.blocks) << name;
      with_budget += budget.shared_bytes > 0 ? 1 : 0;
    }
  }
  EXPECT_GT(with_budget, 40);
}

INSTANTIATE_TEST_SUITE_P(, Occupancy, testing::Values(kSm80, kSm86, kSm89, kSm100, kSm120),
                         [](const auto& test) { return fmt::format("sm{}", test.param.capability); });

TEST(OccupancyTest, CountsSharedMemoryRegistersAndBarriers) {
  EXPECT_EQ(blocks_on_sm(kSm80, {128, 128, 51200}), 3);
  EXPECT_EQ(blocks_on_sm(kSm86, {128, 128, 51200}), 1);
  EXPECT_EQ(blocks_on_sm(kSm86, {128, 128, kPortableSharedBytes + 1}), 0);
  EXPECT_EQ(blocks_on_sm(kSm89, {128, 176}), 2);
  EXPECT_EQ(blocks_on_sm(kSm120, {128, 128, 0, 16}), 1);
}

}  // namespace
}  // namespace fresco::cuda
