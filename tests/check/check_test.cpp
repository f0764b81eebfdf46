// A check that could not fail would vouch for any device. So here a CPU gets one result of each operation wrong.
#include "check/check.h"

#include <gtest/gtest.h>

#include <cmath>

#include "backend/cpu/cpu_backend.h"
#include "fresco/error.h"

namespace fresco::test {
namespace {

class FaultyBackend final : public CpuBackend {
 public:
  void embed(const Embed& op) override {
    CpuBackend::embed(op);
    *op.out += 1;
  }
  void linear(const Linear& op) override {
    CpuBackend::linear(op);
    if (op.float_out != nullptr) {
      *op.float_out = NAN;
    } else {
      spoil(op.out);
    }
  }
  void add_rms_norm(const AddRmsNorm& op) override {
    CpuBackend::add_rms_norm(op);
    *op.residual += 1;
  }
  void attention(const Attention& op) override {
    CpuBackend::attention(op);
    spoil(op.out.values);
  }
  void gated_mlp(const GatedMlp& op) override {
    CpuBackend::gated_mlp(op);
    spoil(op.out);
  }
  void route(const Route& op) override {
    CpuBackend::route(op);
    op.routing.choices->weight += 0.01F;
  }
  void experts(const Experts& op) override {
    CpuBackend::experts(op);
    spoil(op.out);
  }
  void head(const Head& op) override {
    CpuBackend::head(op);
    *op.soft_state += 1;
    op.slots.rows(0)->entropy += 0.1F;
    for (CanvasRow& row : std::span(op.slots.rows(0), op.slots.length)) row.sample = row.argmax;
  }
  void accept(const Accept& op) override {
    CpuBackend::accept(op);
    op.slots.rows(0)->next += 1;
  }
  void cut_patches(const CutPatches& op) override {
    CpuBackend::cut_patches(op);
    spoil(op.patches);
  }
  void patch_attention(const PatchAttention& op) override {
    CpuBackend::patch_attention(op);
    spoil(op.out);
  }
  void pool_patches(const PoolPatches& /*op*/) override { throw Error(ErrorKind::device, "it broke"); }

 private:
  static void spoil(Bf16* value) { *value = to_bf16(to_float(*value) + 1); }
};

TEST(CheckTest, EveryCheckNoticesAFault) {
  FaultyBackend faulty;
  CpuBackend cpu;
  std::vector<CheckResult> results;
  check_device(faulty, cpu, [&](const CheckResult& result) { results.push_back(result); });
  ASSERT_GT(results.size(), 30);
  for (const CheckResult& result : results) EXPECT_FALSE(result.passed()) << result.name;
  EXPECT_EQ(results.back().error, "it broke");
}

}  // namespace
}  // namespace fresco::test
