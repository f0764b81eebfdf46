// The all-reduce for ranks that share one card. Each rank copies all shares, and adds them up itself. The ranks meet on
// the host, between two graphs, because a kernel that waited for another rank could keep that rank off the card.
#include "backend/cuda/collective.h"
#include "backend/rank_group.h"

namespace fresco::cuda {
namespace {

class SharedCard final : public Collective {
 public:
  SharedCard(std::shared_ptr<RankGroup> group, int rank) : group_(std::move(group)), rank_(rank) {}

  Addends exchange(Queue& queue, std::span<const Bf16> share) override {
    auto* all = queue.scratch<Bf16>(share.size() * group_->ranks());
    const auto gather = [this, share, all, stream = queue.stream()] {
      check(cudaStreamSynchronize(stream), "running a pass");
      Bf16* to = all;
      for (const void* from : group_->meet(rank_, share.data())) {
        check(cudaMemcpyAsync(to, from, share.size_bytes(), cudaMemcpyDeviceToDevice, stream), "copying a share");
        to += share.size();
      }
      check(cudaStreamSynchronize(stream), "copying a share");
      group_->meet(rank_, share.data());  // No rank may overwrite its share before all have copied it.
    };
    queue.record_collective(*group_, rank_, [&] { queue.record_host_work(gather); });
    return {all, group_->ranks()};
  }

  void abandon() override { group_->abandon(); }
  [[nodiscard]] bool abandoned() const override { return group_->abandoned(); }

 private:
  std::shared_ptr<RankGroup> group_;
  int rank_;
};

}  // namespace

Collectives share_one_card(int ranks) {
  const auto group = std::make_shared<RankGroup>(ranks);
  Collectives collectives;
  for (int rank = 0; rank < ranks; ++rank) collectives.push_back(std::make_unique<SharedCard>(group, rank));
  return collectives;
}

}  // namespace fresco::cuda
