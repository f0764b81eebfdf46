#pragma once

#include <map>
#include <optional>
#include <vector>

#include "backend/backend.h"
#include "backend/cuda/launch/runtime.h"
#include "backend/rank_group.h"

namespace fresco::cuda {

/// The newest kernels that may be used. Each architecture also has those before it.
enum class Architecture : std::uint8_t { sm80, sm89, sm90 };

/// The stream that kernels are launched on, the graphs recorded from it, and their working memory.
///
/// Operations only ever run while a graph is being recorded. Recording also measures the scratch that they ask for; if
/// that is more than there is, the scratch grows and the graph is recorded again before anything runs.
class Queue {
 public:
  Queue(int multiprocessors, Architecture architecture);

  [[nodiscard]] cudaStream_t stream() const { return stream_.get(); }
  [[nodiscard]] int multiprocessors() const { return multiprocessors_; }
  [[nodiscard]] Architecture architecture() const { return architecture_; }
  /// Whether a kernel may start before the last has ended.
  [[nodiscard]] bool overlaps_launches() const { return architecture_ == Architecture::sm90 && !profiling_; }

  void run(const PassShape& shape, const Backend::Wiring& wiring);
  std::vector<KernelTime> profile(const Backend::Wiring& wiring);

  /// Gives back all scratch. Each operation starts with it.
  Queue& begin_operation();

  /// Undefined contents, valid until the next operation.
  template <class T>
  T* scratch(std::size_t count) {
    return static_cast<T*>(take_scratch(count * sizeof(T)));
  }

  /// Launches `side` and `main` as two branches of the graph, which may run at once.
  void side_by_side(const std::function<void()>& side, const std::function<void()>& main);

  /// Lets the next operation's `side` start here, beside the rest of this one, whose scratch then lasts through both.
  void offer_fork();

  /// Calls `work` only in a pass's last recording, when scratch is valid. All ranks of the group then record the same
  /// passes equally often, as NCCL demands: they agree on one size of scratch, and so drop their graphs together.
  void together(RankGroup& group, int rank, const std::function<void()>& work);

  /// Ends the graph that is being recorded and starts another. Whenever they run, `work` is called between them.
  void hand_to_host(std::function<void()> work);

  /// Follows each launch, to name it in profiles.
  void launched(const char* name);

 private:
  static constexpr std::size_t kAlignment = 256;
  /// Batches of several requests come in thousands of shapes, and each graph holds memory.
  static constexpr std::size_t kMaxGraphs = 128;

  struct Timer {
    const char* name;
    EventHandle end;
  };

  /// A pass is one of these, unless it hands work to the host.
  struct Stretch {
    GraphHandle graph;
    std::function<void()> afterwards;
    ExecutableHandle executable;
  };
  using Pass = std::vector<Stretch>;
  using Nodes = std::vector<cudaGraphNode_t>;

  void* take_scratch(std::size_t bytes);
  void begin_recording();
  [[nodiscard]] Nodes last_nodes() const;
  Pass compile(const Backend::Wiring& wiring);
  void record(const Backend::Wiring& wiring, bool measuring);
  [[nodiscard]] std::size_t agreed_scratch() const;
  void start(const Pass& pass) const;

  StreamHandle stream_;
  int multiprocessors_;
  Architecture architecture_;
  std::size_t scratch_bytes_ = kAlignment;
  DeviceMemory scratch_ = allocate_device(scratch_bytes_);
  std::size_t scratch_used_ = 0;
  std::size_t scratch_wanted_ = 0;
  std::optional<Nodes> fork_for_next_;
  std::optional<Nodes> early_fork_;
  bool measuring_ = false;
  RankGroup* group_ = nullptr;  // null unless this pass has work for all ranks
  int rank_ = 0;
  Pass recorded_;
  std::map<PassShape, Pass> graphs_;
  bool profiling_ = false;
  std::vector<Timer> timers_;
};

}  // namespace fresco::cuda
