#include "benchmark/workload.h"

#include <gtest/gtest.h>

#include <set>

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

TEST(Workload, AnyPossibleCountIsTouchedExactly) {
  const Config config = synthetic_config(1);
  for (const auto& [rows, touched] : {std::pair{1, 8}, {3, 24}, {37, 8}, {37, 9}, {16, 128}}) {
    EXPECT_EQ(counts_of(config, uneven_routing(config, rows, rows, touched)).touched, touched);
  }
}

}  // namespace
}  // namespace fresco::test
