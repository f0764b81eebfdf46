#include "benchmark/workload.h"

#include <gtest/gtest.h>

#include <map>
#include <ranges>
#include <set>

#include "benchmark/layouts.h"
#include "checkpoint/synthetic.h"

namespace fresco::test {
namespace {

ExpertCounts counts_of(const Config& config, std::span<const Choice> choices) {
  std::vector<int> loads(config.experts);
  for (std::size_t first = 0; first < choices.size(); first += config.top_k) {
    std::set<int> of_row;
    for (const Choice& choice : choices.subspan(first, config.top_k)) {
      EXPECT_TRUE(of_row.insert(choice.expert).second) << "a row takes one expert twice";
      loads.at(choice.expert) += 1;
    }
  }
  return count_experts(config, loads);
}

TEST(Workload, TheStandardRoutingIsUneven) {
  const Config config = synthetic_config(1);
  const std::vector<Choice> choices = uneven_routing(config, 2304, 256, 84);
  const ExpertCounts canvas = counts_of(config, std::span(choices).first(area(256, 8)));
  EXPECT_EQ(canvas.touched, 84);
  EXPECT_GE(canvas.busiest_load, 4 * canvas.mean_load);
  EXPECT_EQ(counts_of(config, choices).touched, 128);
}

TEST(Workload, TheSkewedRoutingIsLikeTheTrainedModels) {
  std::vector<int> loads(128);
  for (const Choice& choice : uneven_routing(synthetic_config(1), 256, 256, 72, LoadSpread::skewed))
    loads[choice.expert] += 1;
  EXPECT_EQ(std::ranges::count(loads, 0), 128 - 72);
  EXPECT_EQ(std::ranges::max(loads), 190);
  EXPECT_NEAR(std::ranges::count_if(loads, [](int load) { return load > 0 && load < 16; }), 0.6 * 72, 1.5);
}

// The sizes are those that `fresco inspect` gives for the published files, without the vision tower.
TEST(Workload, EachLayoutHasItsCheckpointsSize) {
  const std::map<std::string_view, double> published{
      {"google", 50.5},       {"fp8-dynamic", 26.1},  {"mlx-8bit", 27.6},  {"mlx-4bit", 16.1},   {"awq", 17.6},
      {"nvfp4-nvidia", 17.8}, {"nvfp4-redhat", 17.0}, {"gguf-q8_0", 29.1}, {"gguf-q4_k_m", 19.3}};
  const SyntheticTensors random;
  for (const Layout& layout : published_layouts()) {
    const Footprint footprint = measure_weights(synthetic_config(30), TensorsInLayout(random, layout));
    EXPECT_NEAR(gigabytes(footprint.bytes), published.at(layout.name), 0.15) << layout.name;
  }
}

TEST(Workload, AnyPossibleCountIsTouchedExactly) {
  const Config config = synthetic_config(1);
  for (const auto& [rows, touched] : {std::pair{1, 8}, {3, 24}, {37, 8}, {37, 9}, {16, 128}}) {
    EXPECT_EQ(counts_of(config, uneven_routing(config, rows, rows, touched)).touched, touched);
  }
}

TEST(WorkloadTest, ChangingExpertsReplacesJustSoManyAndKeepsTheLoads) {
  const auto loads_of = [](const std::vector<Choice>& choices) {
    std::map<int, int> loads;
    for (const Choice& choice : choices) loads[choice.expert] += 1;
    return loads;
  };
  std::vector<Choice> choices = uneven_routing(synthetic_config(1), 256, 256, 84);
  for (const int count : {0, 8, 8, 44}) {
    const std::map<int, int> before = loads_of(choices);
    change_experts(choices, 128, count, choices.front().expert);
    const std::map<int, int> after = loads_of(choices);
    EXPECT_EQ(std::ranges::count_if(after, [&](const auto& load) { return !before.contains(load.first); }), count);
    EXPECT_TRUE(std::ranges::is_permutation(before | std::views::values, after | std::views::values));
  }
}

}  // namespace
}  // namespace fresco::test
