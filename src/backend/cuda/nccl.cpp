// NCCL is several times the size of the rest of an installation, and one card has no use for it. So it is loaded when
// it is needed, and the little of its interface that is used is declared here.
#include <dlfcn.h>

#include <algorithm>
#include <mutex>
#include <thread>

#include "backend/cuda/collective.h"
#include "base/error.h"

namespace fresco::cuda {
namespace {

using Communicator = void*;

// From nccl.h.
constexpr int kBfloat16 = 9;
constexpr int kSum = 0;

class Library {
 public:
  template <class Function>
  Function* find(const char* name) const {
    void* symbol = handle_ != nullptr ? dlsym(handle_, name) : nullptr;
    if (symbol == nullptr) {
      fail(ErrorKind::device,
           "several cards need NCCL, and libnccl.so.2 cannot be loaded; install NCCL for CUDA {}, or add its folder to "
           "LD_LIBRARY_PATH",
           CUDART_VERSION / 1000);
    }
    return reinterpret_cast<Function*>(symbol);
  }

  void check(int result, const char* action) const {
    if (result == 0) return;
    fail(ErrorKind::device, "NCCL failed at {}: {}; set NCCL_DEBUG=WARN to see why", action,
         find<const char*(int)>("ncclGetErrorString")(result));
  }

 private:
  void* handle_ = dlopen("libnccl.so.2", RTLD_NOW);  // It is never closed, because it has threads of its own.
};

/// The communicators of all ranks. They must outlive the graphs that use them.
class Clique {
 public:
  explicit Clique(std::span<const int> cards) : communicators_(cards.size()), group_(static_cast<int>(cards.size())) {
    library_.check(library_.find<int(Communicator*, int, const int*)>("ncclCommInitAll")(
                       communicators_.data(), static_cast<int>(cards.size()), cards.data()),
                   "connecting the cards");
  }
  Clique(const Clique&) = delete;
  Clique& operator=(const Clique&) = delete;
  ~Clique() {
    if (!abandoned()) std::ranges::for_each(communicators_, destroy_);
  }

  void sum(int rank, std::span<const Bf16> share, Bf16* total, Queue& queue) {
    queue.record_collective(group_, rank, [&] {
      library_.check(
          all_reduce_(share.data(), total, share.size(), kBfloat16, kSum, communicators_[rank], queue.stream()),
          "summing the shares");
    });
  }

  // An abort ends the communicator's kernels at once, but returns only when no graph holds it any more. So each
  // runs on a thread of its own.
  void abandon() {
    std::call_once(aborted_, [&] {
      group_.abandon();
      for (Communicator communicator : communicators_) std::thread(abort_, communicator).detach();
    });
  }
  [[nodiscard]] bool abandoned() { return group_.abandoned(); }

 private:
  using AllReduceCall = int(const void*, void*, std::size_t, int, int, Communicator, cudaStream_t);
  using EndingCall = int(Communicator);

  Library library_;
  AllReduceCall* all_reduce_ = library_.find<AllReduceCall>("ncclAllReduce");
  EndingCall* destroy_ = library_.find<EndingCall>("ncclCommDestroy");
  EndingCall* abort_ = library_.find<EndingCall>("ncclCommAbort");
  std::vector<Communicator> communicators_;
  RankGroup group_;
  std::once_flag aborted_;
};

class NcclRank final : public Collective {
 public:
  NcclRank(std::shared_ptr<Clique> clique, int rank) : clique_(std::move(clique)), rank_(rank) {}

  Addends exchange(Queue& queue, std::span<const Bf16> share) override {
    auto* total = queue.scratch<Bf16>(share.size());
    clique_->sum(rank_, share, total, queue);
    return {total, 1};
  }

  void abandon() override { clique_->abandon(); }
  [[nodiscard]] bool abandoned() const override { return clique_->abandoned(); }

 private:
  std::shared_ptr<Clique> clique_;
  int rank_;
};

}  // namespace

Collectives connect_by_nccl(std::span<const int> cards) {
  const auto clique = std::make_shared<Clique>(cards);
  Collectives collectives;
  for (int rank = 0; rank < std::ssize(cards); ++rank) collectives.push_back(std::make_unique<NcclRank>(clique, rank));
  return collectives;
}

}  // namespace fresco::cuda
