#include "backend/vulkan/queue.h"

#include <algorithm>
#include <set>

#include "backend/vulkan/pass.h"
#include "base/error.h"

namespace fresco::vulkan {
namespace {

/// Batches of several requests come in thousands of shapes, and each recording holds memory.
constexpr std::size_t kMaxPasses = 128;

[[noreturn]] void report(const vk::Error& error, const Gpu& gpu) {
  fail(ErrorKind::device, "Vulkan failed on the {} ({}); `fresco check` tests the device", gpu.name, error.what());
}

}  // namespace

/// Copies and fills gather in one command buffer, which is submitted before the next pass or wait.
class Queue::State {
 public:
  State(int index, const Gpu& gpu) : device_(index, gpu) {}

  [[nodiscard]] const Gpu& gpu() const { return device_.gpu; }
  [[nodiscard]] MemoryUse memory() const { return memory_.use(); }
  [[nodiscard]] bool lost() const { return lost_; }

  /// Calls one of the methods below, and translates what Vulkan throws.
  template <class Method, class... Arguments>
  decltype(auto) guarded(Method method, Arguments&&... arguments) {
    try {
      return (this->*method)(std::forward<Arguments>(arguments)...);
    } catch (const vk::Error& error) {
      lost_ = lost_ || dynamic_cast<const vk::DeviceLostError*>(&error) != nullptr;
      report(error, gpu());
    }
  }

  HostBuffer allocate(std::size_t bytes, Place place) {
    const auto free = [this](std::byte* address) {
      finish_quietly();
      memory_.free(address);
    };
    const auto [address, mapped] = memory_.allocate(bytes, place);
    return {{address, free}, mapped};
  }

  void fill_with_zeros(void* buffer) {
    record_barrier(transfers());
    transfers().fillBuffer(memory_.region_at(buffer).buffer, 0, vk::WholeSize, 0);
  }

  void copy(void* to, const void* from, std::size_t bytes) {
    if (bytes > 0) record_copy(transfers(), memory_, to, from, bytes);
  }

  std::span<std::byte> stage(void* to, std::size_t bytes) {
    const std::size_t offset = take_staging(bytes);
    copy(to, staging_.address.get() + offset, bytes);
    return {staging_.mapped + offset, bytes};
  }

  void read(const void* from, std::span<std::byte> to) {
    const std::size_t offset = take_staging(to.size());
    copy(staging_.address.get() + offset, from, to.size());
    finish();
    std::copy_n(staging_.mapped + offset, to.size(), to.data());
  }

  void finish() {
    if (!transfers_ && submitted_transfers_.empty() && running_.empty()) return;
    const vk::MemoryBarrier to_host(vk::AccessFlagBits::eMemoryWrite, vk::AccessFlagBits::eHostRead);
    transfers().pipelineBarrier(vk::PipelineStageFlagBits::eAllCommands, vk::PipelineStageFlagBits::eHost, {}, to_host,
                                {}, {});
    submit_transfers();
    device_.queue.waitIdle();
    submitted_transfers_.clear();
    running_.clear();
    staged_bytes_ = 0;
  }

  void reserve_scratch(std::size_t bytes) {
    if (bytes <= scratch_bytes_) return;
    finish();
    passes_.clear();
    scratch_.reset();
    scratch_bytes_ = 0;
    scratch_ = allocate(bytes, Place::device).address;
    scratch_bytes_ = bytes;
  }

  void run(const PassShape& shape, const Backend::Wiring& wiring) {
    auto found = passes_.find(shape);
    if (found == passes_.end()) {
      if (passes_.size() == kMaxPasses) {
        finish();
        passes_.clear();
      }
      std::unique_ptr<Pass> pass = record(wiring, false);
      found = passes_.emplace(shape, std::move(pass)).first;
    }
    start(*found->second);
  }

  std::vector<KernelTime> profile(const Backend::Wiring& wiring) {
    const std::unique_ptr<Pass> pass = record(wiring, true);
    start(*pass);
    finish();
    return pass->times();
  }

  Recorder& begin_operation() {
    recording_->begin_operation();
    return *recording_;
  }

  /// For destructors. A device that fails here runs nothing more, and the next call reports that.
  void finish_quietly() {
    try {
      finish();
    } catch (const vk::Error&) {
      lost_ = true;
    }
  }

 private:
  const vk::raii::CommandBuffer& transfers() {
    if (!transfers_) transfers_ = workshop_.begin_commands();
    return *transfers_;
  }

  void submit(const vk::raii::CommandBuffer& commands) const {
    device_.queue.submit(vk::SubmitInfo().setCommandBuffers(*commands));
  }

  void submit_transfers() {
    if (!transfers_) return;
    submitted_transfers_.push_back(std::move(*transfers_));
    transfers_.reset();
    submitted_transfers_.back().end();
    submit(submitted_transfers_.back());
  }

  std::size_t take_staging(std::size_t bytes) {
    if (staged_bytes_ + bytes > kStagingBytes) finish();
    return std::exchange(staged_bytes_, staged_bytes_ + round_up<std::size_t>(bytes, 64));
  }

  std::unique_ptr<Pass> record(const Backend::Wiring& wiring, bool timed) {
    while (true) {
      auto pass = std::make_unique<Pass>(workshop_, std::span(scratch_.get(), scratch_bytes_), timed);
      recording_ = pass.get();
      wiring();
      pass->finish_recording();
      if (pass->scratch_wanted() <= scratch_bytes_) return pass;
      reserve_scratch(pass->scratch_wanted());
    }
  }

  void start(const Pass& pass) {
    if (running_.contains(&pass)) finish();
    submit_transfers();
    running_.insert(&pass);
    for (const vk::raii::CommandBuffer& part : pass.parts()) submit(part);
  }

  Device device_;
  Memory memory_{device_};
  Workshop workshop_{device_, memory_};
  bool lost_ = false;

  std::optional<vk::raii::CommandBuffer> transfers_;
  std::vector<vk::raii::CommandBuffer> submitted_transfers_;
  std::map<PassShape, std::unique_ptr<Pass>> passes_;
  std::set<const Pass*> running_;
  Pass* recording_ = nullptr;

  // These come last, since freeing them uses the members above.
  std::size_t staged_bytes_ = 0;
  std::size_t scratch_bytes_ = 0;
  HostBuffer staging_ = allocate(kStagingBytes, Place::host);
  Buffer<std::byte> scratch_;
};

Queue::Queue(int index, const Gpu& gpu) try : state_(std::make_unique<State>(index, gpu)) {
} catch (const vk::Error& error) {
  report(error, gpu);
}

Queue::~Queue() = default;

const Gpu& Queue::gpu() const { return state_->gpu(); }
MemoryUse Queue::memory() const { return state_->memory(); }
bool Queue::lost() const { return state_->lost(); }

Buffer<std::byte> Queue::allocate(std::size_t bytes) {
  return state_->guarded(&State::allocate, bytes, Place::device).address;
}
HostBuffer Queue::allocate_on_host(std::size_t bytes) { return state_->guarded(&State::allocate, bytes, Place::host); }

void Queue::fill_with_zeros(void* buffer) { state_->guarded(&State::fill_with_zeros, buffer); }
void Queue::copy(void* to, const void* from, std::size_t bytes) { state_->guarded(&State::copy, to, from, bytes); }
std::span<std::byte> Queue::stage(void* to, std::size_t bytes) { return state_->guarded(&State::stage, to, bytes); }

void Queue::write(void* to, std::span<const std::byte> from) {
  for (std::size_t done = 0; done < from.size(); done += kStagingBytes) {
    const std::span piece = from.subspan(done, std::min(kStagingBytes, from.size() - done));
    std::ranges::copy(piece, stage(static_cast<std::byte*>(to) + done, piece.size()).begin());
  }
}

void Queue::read(const void* from, std::span<std::byte> to) {
  for (std::size_t done = 0; done < to.size(); done += kStagingBytes) {
    const std::span piece = to.subspan(done, std::min(kStagingBytes, to.size() - done));
    state_->guarded(&State::read, static_cast<const std::byte*>(from) + done, piece);
  }
}

void Queue::finish() { state_->guarded(&State::finish); }
void Queue::reserve_scratch(std::size_t bytes) { state_->guarded(&State::reserve_scratch, bytes); }
void Queue::run(const PassShape& shape, const Backend::Wiring& wiring) { state_->guarded(&State::run, shape, wiring); }
std::vector<KernelTime> Queue::profile(const Backend::Wiring& wiring) {
  return state_->guarded(&State::profile, wiring);
}
Recorder& Queue::begin_operation() { return state_->begin_operation(); }

}  // namespace fresco::vulkan
