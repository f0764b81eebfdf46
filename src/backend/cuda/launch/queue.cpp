#include "backend/cuda/launch/queue.h"

#include <algorithm>
#include <utility>

namespace fresco::cuda {
namespace {

GraphHandle end_recording(cudaStream_t stream) {
  cudaGraph_t graph = nullptr;
  check(cudaStreamEndCapture(stream, &graph), "recording a graph");
  return GraphHandle(graph);
}

}  // namespace

Queue::Queue(int multiprocessors, Architecture architecture)
    : stream_(make_stream()), multiprocessors_(multiprocessors), architecture_(architecture) {}

void Queue::run(const PassShape& shape, const Backend::Wiring& wiring) {
  auto graph = graphs_.find(shape);
  if (graph == graphs_.end()) {
    if (graphs_.size() >= kMaxGraphs) graphs_.clear();
    profiling_ = false;
    graph = graphs_.emplace(shape, compile(wiring)).first;
  }
  start(graph->second);
}

// The timers are nodes of a graph too, so kernels are timed without the host's launch gaps.
std::vector<KernelTime> Queue::profile(const Backend::Wiring& wiring) {
  profiling_ = true;
  const Pass pass = compile([&] {
    timers_.clear();
    launched("start");
    wiring();
  });
  start(pass);
  check(cudaStreamSynchronize(stream()), "running a graph");
  std::vector<KernelTime> times;
  for (std::size_t i = 1; i < timers_.size(); ++i) {
    times.push_back({timers_[i].name, milliseconds_between(timers_[i - 1].end, timers_[i].end)});
  }
  return times;
}

void Queue::launched(const char* name) {
  check(cudaGetLastError(), name);
  if (!profiling_) return;
  timers_.push_back({name, make_event()});
  check(cudaEventRecordWithFlags(timers_.back().end.get(), stream(), cudaEventRecordExternal), "recording a timer");
}

Queue& Queue::begin_operation() {
  early_fork_ = std::exchange(fork_for_next_, std::nullopt);
  if (!early_fork_) scratch_used_ = 0;
  return *this;
}

void* Queue::take_scratch(std::size_t bytes) {
  const std::size_t offset = scratch_used_;
  scratch_used_ += round_up(bytes, kAlignment);
  scratch_wanted_ = std::max(scratch_wanted_, scratch_used_);
  return static_cast<std::byte*>(scratch_.get()) + offset;
}

void Queue::together(RankGroup& group, int rank, const std::function<void()>& work) {
  group_ = &group;
  rank_ = rank;
  if (!measuring_) work();
}

std::size_t Queue::agreed_scratch() const {
  if (group_ == nullptr) return scratch_wanted_;
  std::size_t most = 0;
  for (const void* wanted : group_->meet(rank_, &scratch_wanted_))
    most = std::max(most, *static_cast<const std::size_t*>(wanted));
  group_->meet(rank_, nullptr);  // all have read
  return most;
}

Queue::Pass Queue::compile(const Backend::Wiring& wiring) {
  scratch_wanted_ = 0;
  group_ = nullptr;
  record(wiring, true);
  const std::size_t wanted = agreed_scratch();
  const bool grows = wanted > scratch_bytes_;
  if (grows) {
    check(cudaStreamSynchronize(stream()), "running a graph");
    graphs_.clear();  // they point into the old scratch
    // The card never holds both, and if the larger does not fit, the next pass asks again for what it needs.
    scratch_ = allocate_device(scratch_bytes_ = kAlignment);
    scratch_ = allocate_device(wanted);
    scratch_bytes_ = wanted;
  }
  if (grows || group_ != nullptr) record(wiring, false);
  for (Stretch& stretch : recorded_) {
    cudaGraphExec_t executable = nullptr;
    check(cudaGraphInstantiate(&executable, stretch.graph.get()), "instantiating a graph");
    stretch.executable.reset(executable);
    stretch.graph.reset();
  }
  return std::exchange(recorded_, {});
}

void Queue::begin_recording() {
  fork_for_next_.reset();
  check(cudaStreamBeginCapture(stream(), cudaStreamCaptureModeRelaxed), "recording a graph");
}

void Queue::record(const Backend::Wiring& wiring, bool measuring) {
  measuring_ = measuring;
  recorded_.clear();
  begin_recording();
  try {
    wiring();
  } catch (...) {
    cudaGraph_t graph = nullptr;
    cudaStreamEndCapture(stream(), &graph);
    const GraphHandle discarded(graph);
    throw;
  }
  recorded_.push_back({end_recording(stream())});
}

void Queue::hand_to_host(std::function<void()> work) {
  recorded_.push_back({end_recording(stream()), std::move(work)});
  begin_recording();
}

// What the next launch follows is a list, which can be set back and later added to.
Queue::Nodes Queue::last_nodes() const {
  cudaStreamCaptureStatus status{};
  const cudaGraphNode_t* nodes = nullptr;
  const cudaGraphEdgeData* edges = nullptr;
  std::size_t count = 0;
  check(cudaStreamGetCaptureInfo(stream(), &status, nullptr, nullptr, &nodes, &edges, &count), "recording a graph");
  return {nodes, nodes + count};
}

void Queue::offer_fork() { fork_for_next_ = last_nodes(); }

void Queue::side_by_side(const std::function<void()>& side, const std::function<void()>& main) {
  if (profiling_) {
    side();
    main();
    return;
  }
  const auto follow = [&](Nodes nodes, unsigned how) {
    check(cudaStreamUpdateCaptureDependencies(stream(), nodes.data(), nullptr, nodes.size(), how), "recording a graph");
  };
  const Nodes fork = last_nodes();
  follow(early_fork_.value_or(fork), cudaStreamSetCaptureDependencies);
  side();
  const Nodes side_end = last_nodes();
  follow(fork, cudaStreamSetCaptureDependencies);
  main();
  follow(side_end, cudaStreamAddCaptureDependencies);
}

void Queue::start(const Pass& pass) const {
  for (const Stretch& stretch : pass) {
    check(cudaGraphLaunch(stretch.executable.get(), stream()), "launching a graph");
    if (stretch.afterwards) stretch.afterwards();
  }
}

}  // namespace fresco::cuda
