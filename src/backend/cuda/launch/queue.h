#pragma once

#include <map>
#include <optional>
#include <vector>

#include "backend/backend.h"
#include "backend/cuda/launch/architecture.h"
#include "backend/cuda/launch/runtime.h"
#include "backend/rank_group.h"

namespace fresco::cuda {

/// The stream that kernels are launched on, the CUDA graphs that are recorded from it, and the kernels' scratch memory.
///
/// Operations are only ever called while a graph is being recorded. A pass is recorded twice. The first recording
/// only measures how much scratch and how many counters it needs, so that there is room for them in the second.
class Queue {
 public:
  Queue(int sm_count, Architecture architecture);

  [[nodiscard]] cudaStream_t stream() const { return stream_.get(); }
  [[nodiscard]] int sm_count() const { return sm_count_; }
  [[nodiscard]] Architecture architecture() const { return architecture_; }
  [[nodiscard]] bool is_sm90() const { return architecture_ == Architecture::sm90; }
  /// Whether a kernel may start before the previous one has ended. A profile times them one after the other.
  [[nodiscard]] bool overlaps_launches() const { return has_dependent_launch(architecture_) && !profiling_; }

  void run(const PassShape& shape, const Backend::Wiring& wiring);
  std::vector<KernelTime> profile(const Backend::Wiring& wiring);

  /// Makes the scratch at least this large, counters included.
  void reserve_scratch(std::size_t bytes);

  /// Each operation starts with this call, which frees the previous operation's scratch.
  Queue& begin_operation();

  /// Memory with undefined contents, which is valid until the next operation begins.
  template <class T>
  T* scratch(std::size_t count) {
    return static_cast<T*>(take_scratch(count * sizeof(T)));
  }

  /// Counters that are zero when the pass starts, and that no other launch of the pass uses.
  int* counters(int count);

  /// Records `side` and `main` as two branches of the graph, which may run at the same time.
  void fork_and_join(const std::function<void()>& side, const std::function<void()>& main);

  /// Lets the `side` branch of the next operation start here already, beside the rest of this operation. This
  /// operation's scratch then stays valid through the next.
  void allow_early_fork();

  /// Whether the previous operation has allowed this one an early fork.
  [[nodiscard]] bool forks_early() const { return early_fork_.has_value(); }

  /// Records `work`, which all ranks of `group` do together. It is called only in the last recording of a pass, when
  /// the scratch is valid. NCCL demands that all ranks record the same passes equally often. So the ranks agree on one
  /// size of scratch, which makes them drop their graphs at the same time.
  void record_collective(RankGroup& group, int rank, const std::function<void()>& work);

  /// Ends the graph that is being recorded and starts another. Whenever the pass runs, the host calls `work` between
  /// the launches of the two.
  void record_host_work(std::function<void()> work);

  /// Must follow each launch. It checks for an error, and ends the row `name` of a profile.
  void launched(const char* name);

 private:
  static constexpr std::size_t kAlignment = 256;
  /// Batches of several requests come in thousands of shapes, and each graph holds memory.
  static constexpr std::size_t kMaxGraphs = 128;

  struct Timer {
    const char* name;
    EventHandle end;
  };

  /// A pass is a single graph, unless `record_host_work` cuts it into several.
  struct PassPart {
    GraphHandle graph;
    std::function<void()> host_work;  ///< Called after the graph's launch.
    ExecutableHandle executable;
  };
  using Pass = std::vector<PassPart>;
  using Nodes = std::vector<cudaGraphNode_t>;

  void* take_scratch(std::size_t bytes);
  [[nodiscard]] std::size_t agree_on_scratch() const;

  Pass compile(const Backend::Wiring& wiring);
  void record(const Backend::Wiring& wiring, bool measuring);
  void begin_recording();
  /// The nodes of the graph that the next launch will wait for.
  [[nodiscard]] Nodes dependencies() const;
  void start(const Pass& pass) const;

  StreamHandle stream_;
  int sm_count_;
  Architecture architecture_;

  std::size_t scratch_bytes_ = kAlignment;
  DeviceMemory scratch_ = allocate_device(scratch_bytes_);
  std::size_t scratch_used_ = 0;    // By the current operation.
  std::size_t scratch_wanted_ = 0;  // By the most demanding operation of the pass.
  // The counters lie at the start of the scratch.
  std::size_t counters_used_ = 0;
  std::size_t counter_bytes_ = 0;

  std::optional<Nodes> next_early_fork_;  // For the next operation.
  std::optional<Nodes> early_fork_;       // For the current one.
  bool measuring_ = false;
  RankGroup* group_ = nullptr;  // Null unless the pass has a collective.
  int rank_ = 0;
  Pass recorded_;
  std::map<PassShape, Pass> graphs_;

  bool profiling_ = false;
  std::vector<Timer> timers_;
};

}  // namespace fresco::cuda
