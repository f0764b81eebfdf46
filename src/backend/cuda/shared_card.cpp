// The ranks meet on the host, between two graphs: a kernel that waited for another rank could keep it off the card.
#include "backend/cuda/collective.h"
#include "backend/team.h"

namespace fresco::cuda {
namespace {

class SharedCard final : public Collective {
 public:
  SharedCard(std::shared_ptr<Team> team, int rank) : team_(std::move(team)), rank_(rank) {}

  Addends exchange(Queue& queue, std::span<const Bf16> share) override {
    auto* all = queue.scratch<Bf16>(share.size() * team_->ranks());
    const auto gather = [this, share, all, stream = queue.stream()] {
      check(cudaStreamSynchronize(stream), "running a pass");
      Bf16* to = all;
      for (const void* from : team_->meet(rank_, share.data())) {
        check(cudaMemcpyAsync(to, from, share.size_bytes(), cudaMemcpyDeviceToDevice, stream), "copying a share");
        to += share.size();
      }
      check(cudaStreamSynchronize(stream), "copying a share");
      team_->meet(rank_, share.data());
    };
    queue.together(*team_, rank_, [&] { queue.hand_to_host(gather); });
    return {all, team_->ranks()};
  }

  void abandon() override { team_->abandon(); }
  [[nodiscard]] bool abandoned() const override { return team_->abandoned(); }

 private:
  std::shared_ptr<Team> team_;
  int rank_;
};

}  // namespace

Collectives share_one_card(int ranks) {
  const auto team = std::make_shared<Team>(ranks);
  Collectives collectives;
  for (int rank = 0; rank < ranks; ++rank) collectives.push_back(std::make_unique<SharedCard>(team, rank));
  return collectives;
}

}  // namespace fresco::cuda
