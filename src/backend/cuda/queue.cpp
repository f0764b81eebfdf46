#include "backend/cuda/queue.h"

#include <algorithm>

namespace fresco::cuda {

Queue::Queue(int multiprocessors, Generation generation)
    : stream_(make_stream()), multiprocessors_(multiprocessors), generation_(generation) {}

void Queue::run(const PassShape& shape, const Backend::Wiring& wiring) {
  auto graph = graphs_.find(shape);
  if (graph == graphs_.end()) {
    if (graphs_.size() >= kMaxGraphs) graphs_.clear();
    profiling_ = false;
    graph = graphs_.emplace(shape, compile(wiring)).first;
  }
  check(cudaGraphLaunch(graph->second.get(), stream()), "launching a graph");
}

// The timers are nodes of a graph too, so kernels are timed without the host's launch gaps.
std::vector<KernelTime> Queue::profile(const Backend::Wiring& wiring) {
  profiling_ = true;
  const ExecutableHandle graph = compile([&] {
    timers_.clear();
    launched("start");
    wiring();
  });
  check(cudaGraphLaunch(graph.get(), stream()), "launching a graph");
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

void* Queue::take_scratch(std::size_t bytes) {
  const std::size_t offset = scratch_used_;
  scratch_used_ += round_up(bytes, kAlignment);
  scratch_wanted_ = std::max(scratch_wanted_, scratch_used_);
  return static_cast<std::byte*>(scratch_.get()) + offset;
}

ExecutableHandle Queue::compile(const Backend::Wiring& wiring) {
  scratch_wanted_ = 0;
  GraphHandle graph = record(wiring);
  if (scratch_wanted_ > scratch_bytes_) {
    check(cudaStreamSynchronize(stream()), "running a graph");
    graphs_.clear();  // they point into the old scratch
    // The card never holds both, and if the larger does not fit, the next pass asks again for what it needs.
    scratch_ = allocate_device(scratch_bytes_ = kAlignment);
    scratch_ = allocate_device(scratch_wanted_);
    scratch_bytes_ = scratch_wanted_;
    graph = record(wiring);
  }
  cudaGraphExec_t executable = nullptr;
  check(cudaGraphInstantiate(&executable, graph.get()), "instantiating a graph");
  return ExecutableHandle(executable);
}

GraphHandle Queue::record(const Backend::Wiring& wiring) {
  check(cudaStreamBeginCapture(stream(), cudaStreamCaptureModeRelaxed), "recording a graph");
  cudaGraph_t graph = nullptr;
  try {
    wiring();
  } catch (...) {
    cudaStreamEndCapture(stream(), &graph);
    const GraphHandle discarded(graph);
    throw;
  }
  check(cudaStreamEndCapture(stream(), &graph), "recording a graph");
  return GraphHandle(graph);
}

}  // namespace fresco::cuda
