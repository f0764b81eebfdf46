#pragma once

#include <optional>

#include "backend/backend.h"
#include "backend/cpu/kernels.h"
#include "backend/rank_group.h"

namespace fresco {

/// Runs each operation as soon as it is called, on a pool of threads. Weights that a file holds as bf16 are used in
/// place.
class CpuBackend : public Backend {
 public:
  explicit CpuBackend(std::optional<int> threads = {}, std::shared_ptr<RankGroup> group = {}, int rank = 0)
      : workspace_(threads), group_(std::move(group)), rank_(rank) {}

  [[nodiscard]] DeviceTraits traits() const override;
  [[nodiscard]] MemoryUse memory() const override;
  [[nodiscard]] MemoryCosts memory_costs() const override;
  [[nodiscard]] bool lost() const override { return group_ && group_->abandoned(); }

  Buffer<void> allocate_bytes(std::size_t bytes) override;
  Buffer<void> allocate_host_bytes(std::size_t bytes) override { return allocate_bytes(bytes); }
  Weight upload(const Matrix& matrix, const WeightRole& role) override;
  void write(void* to, std::span<const std::byte> from) override;
  void copy(void* to, const void* from, std::size_t bytes) override;
  void read(const void* from, std::span<std::byte> to) override;

  void run(const PassShape& shape, const Wiring& wiring) override;
  std::vector<KernelTime> profile(const Wiring& wiring) override;
  double measure_read_bandwidth() override;

  void clear(std::span<int> counters) override;
  void embed(const Embed& op) override;
  void linear(const Linear& op) override;
  void add_rms_norm(const AddRmsNorm& op) override;
  void attention(const Attention& op) override;
  void gated_mlp(const GatedMlp& op) override;
  void route(const Route& op) override;
  void experts(const Experts& op) override;
  void all_reduce(const AllReduce& op) override;
  void abandon_ranks() override;
  void head(const Head& op) override;
  void accept(const Accept& op) override;
  void cut_patches(const CutPatches& op) override;
  void patch_attention(const PatchAttention& op) override;
  void pool_patches(const PoolPatches& op) override;

 private:
  template <class Operation>
  void timed(const char* name, void (*kernel)(cpu::Workspace&, const Operation&), const Operation& op);

  cpu::Workspace workspace_;
  std::shared_ptr<RankGroup> group_;  // null without tensor parallelism
  int rank_;
  std::vector<KernelTime> times_;  // of the latest run
};

}  // namespace fresco
