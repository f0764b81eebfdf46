#include "cli/catalogue.h"

#include <gtest/gtest.h>

#include "backend/cuda/memory_costs.h"

namespace fresco::test {
namespace {

/// Returns the layouts that are advised, each followed by a plus if it offloads experts.
std::string advice(double free_gigabytes, bool has_fp8, bool is_card = true) {
  const Machine machine{
      .device = {.name = "device", .row_granule = 64, .prompt_chunk = 2048, .is_card = is_card, .has_fp8 = has_fp8},
      .device_bytes = static_cast<std::size_t>(free_gigabytes * 1e9),
      .host_bytes = 32'000'000'000,
      .costs = cuda::memory_costs(0)};
  std::string advised;
  for (const cli::CatalogueEntry& entry : cli::catalogue_for(machine, {})) {
    if (!entry.is_advised) continue;
    advised += entry.model.layout;
    if (entry.plan && entry.plan->offloaded_layers() > 0) advised += '+';
  }
  return advised;
}

TEST(Catalogue, AdvisesWhatTheManualDoes) {
  EXPECT_EQ(advice(84, true), "fp8-dynamic");
  EXPECT_EQ(advice(33, true), "fp8-dynamic");
  EXPECT_EQ(advice(50, false), "mlx-8bit");
  EXPECT_EQ(advice(24, true), "mlx-4bit");
  EXPECT_EQ(advice(15, true), "mlx-4bit+");
  EXPECT_EQ(advice(128, false, false), "mlx-4bit");
  EXPECT_EQ(advice(8, false, false), "");
}

}  // namespace
}  // namespace fresco::test
