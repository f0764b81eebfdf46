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

Queue::Queue(int sm_count, Architecture architecture)
    : stream_(make_stream()), sm_count_(sm_count), architecture_(architecture) {}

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
  early_fork_ = std::exchange(next_early_fork_, std::nullopt);
  if (!early_fork_) scratch_used_ = 0;
  return *this;
}

void* Queue::take_scratch(std::size_t bytes) {
  const std::size_t offset = scratch_used_;
  scratch_used_ += round_up(bytes, kAlignment);
  scratch_wanted_ = std::max(scratch_wanted_, scratch_used_);
  return static_cast<std::byte*>(scratch_.get()) + counter_bytes_ + offset;
}

int* Queue::counters(int count) {
  // Each launch's counters get lines of their own in L2.
  return static_cast<int*>(scratch_.get()) +
         std::exchange(counters_used_, counters_used_ + round_up<std::size_t>(count, kWarpSize));
}

void Queue::record_collective(RankGroup& group, int rank, const std::function<void()>& work) {
  group_ = &group;
  rank_ = rank;
  if (!measuring_) work();
}

std::size_t Queue::agree_on_scratch() const {
  if (group_ == nullptr) return scratch_wanted_;
  std::size_t most = 0;
  for (const void* wanted : group_->meet(rank_, &scratch_wanted_)) {
    most = std::max(most, *static_cast<const std::size_t*>(wanted));
  }
  group_->meet(rank_, nullptr);  // No rank may change its size before all have read it.
  return most;
}

void Queue::reserve_scratch(std::size_t bytes) {
  if (bytes <= scratch_bytes_) return;
  check(cudaStreamSynchronize(stream()), "running a graph");
  graphs_.clear();  // They point into the old scratch.

  // The old scratch is freed first, so that the card never holds both. If the new one does not fit, the queue stays
  // usable, and the next pass asks again for what it needs.
  scratch_bytes_ = kAlignment;
  scratch_ = allocate_device(kAlignment);
  scratch_ = allocate_device(bytes);
  scratch_bytes_ = bytes;
}

Queue::Pass Queue::compile(const Backend::Wiring& wiring) {
  scratch_wanted_ = 0;
  counter_bytes_ = 0;
  group_ = nullptr;
  record(wiring, /*measuring=*/true);
  counter_bytes_ = round_up(counters_used_ * sizeof(int), kAlignment);
  scratch_wanted_ += counter_bytes_;
  reserve_scratch(agree_on_scratch());
  record(wiring, /*measuring=*/false);
  for (PassPart& part : recorded_) {
    cudaGraphExec_t executable = nullptr;
    check(cudaGraphInstantiate(&executable, part.graph.get()), "instantiating a graph");
    part.executable.reset(executable);
    part.graph.reset();
  }
  return std::exchange(recorded_, {});
}

void Queue::begin_recording() {
  next_early_fork_.reset();
  check(cudaStreamBeginCapture(stream(), cudaStreamCaptureModeRelaxed), "recording a graph");
}

void Queue::record(const Backend::Wiring& wiring, bool measuring) {
  measuring_ = measuring;
  counters_used_ = 0;
  recorded_.clear();
  begin_recording();
  try {
    if (counter_bytes_ > 0) check(cudaMemsetAsync(scratch_.get(), 0, counter_bytes_, stream()), "clearing counters");
    wiring();
  } catch (...) {
    cudaGraph_t graph = nullptr;
    cudaStreamEndCapture(stream(), &graph);
    const GraphHandle discarded(graph);
    throw;
  }
  recorded_.push_back({end_recording(stream())});
}

void Queue::record_host_work(std::function<void()> work) {
  recorded_.push_back({end_recording(stream()), std::move(work)});
  begin_recording();
}

Queue::Nodes Queue::dependencies() const {
  cudaStreamCaptureStatus status{};
  const cudaGraphNode_t* nodes = nullptr;
  const cudaGraphEdgeData* edges = nullptr;
  std::size_t count = 0;
  check(cudaStreamGetCaptureInfo(stream(), &status, nullptr, nullptr, &nodes, &edges, &count), "recording a graph");
  return {nodes, nodes + count};
}

void Queue::allow_early_fork() { next_early_fork_ = dependencies(); }

// Both branches are recorded from the one stream. Its dependencies are set back to the fork between them, and the end
// of the side branch is added to them afterwards.
void Queue::fork_and_join(const std::function<void()>& side, const std::function<void()>& main) {
  if (profiling_) {
    side();
    main();
    return;
  }
  const auto update_dependencies = [&](Nodes nodes, unsigned how) {
    check(cudaStreamUpdateCaptureDependencies(stream(), nodes.data(), nullptr, nodes.size(), how), "recording a graph");
  };
  const Nodes fork = dependencies();
  update_dependencies(early_fork_.value_or(fork), cudaStreamSetCaptureDependencies);
  side();
  const Nodes side_end = dependencies();
  update_dependencies(fork, cudaStreamSetCaptureDependencies);
  main();
  update_dependencies(side_end, cudaStreamAddCaptureDependencies);
}

void Queue::start(const Pass& pass) const {
  for (const PassPart& part : pass) {
    check(cudaGraphLaunch(part.executable.get(), stream()), "launching a graph");
    if (part.host_work) part.host_work();
  }
}

}  // namespace fresco::cuda
