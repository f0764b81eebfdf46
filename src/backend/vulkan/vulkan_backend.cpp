#include "backend/vulkan/vulkan_backend.h"

#include <algorithm>

#include "backend/vulkan/operations.h"
#include "backend/vulkan/weights.h"
#include "base/error.h"

namespace fresco {
namespace {

using vulkan::Gpu;

constexpr std::size_t kMebibyte = 1U << 20U;
/// What the driver holds before a model is loaded.
constexpr std::size_t kDriverBytes = 256 * kMebibyte;
/// For pipelines and command buffers, and above all for rounding. The driver rounds each of some 400 large matrices up
/// to 2 MiB.
constexpr std::size_t kOverheadBytes = 576 * kMebibyte;
/// For the small pieces of an operation's scratch, and the padding between pieces.
constexpr std::size_t kScratchPaddingBytes = kMebibyte;

/// A bandwidth is the best of this many timings.
constexpr int kBandwidthRounds = 5;

class VulkanBackend final : public Backend {
 public:
  VulkanBackend(int index, const Gpu& gpu, std::optional<int> threads) : queue_(index, gpu), pool_(threads) {}

  [[nodiscard]] DeviceTraits traits() const override {
    const Gpu& gpu = queue_.gpu();
    return {.name = fmt::format("{} (Vulkan, {})", gpu.name, gpu.matrices ? "matrix" : "plain"),
            .row_granule = 64,
            .prompt_chunk = 2048,
            .is_card = true,
            .drives_display = true,  // Vulkan does not say, and most of these GPUs do.
            .shares_host_memory = gpu.shares_host_memory()};
  }

  [[nodiscard]] MemoryUse memory() const override { return queue_.memory(); }
  [[nodiscard]] bool lost() const override { return queue_.lost(); }

  [[nodiscard]] MemoryCosts memory_costs() const override {
    const auto scratch_bytes = [](const OperationSizes& sizes) {
      return kScratchPaddingBytes +
             std::max({vulkan::feed_forward_scratch_bytes(sizes), vulkan::attention_scratch_bytes(sizes),
                       vulkan::head_scratch_bytes(sizes)});
    };
    return {.scratch_bytes = scratch_bytes,
            .overhead_bytes = kOverheadBytes,
            .driver_bytes = kDriverBytes,
            .largest_buffer_bytes = queue_.gpu().largest_allocation};
  }

  Buffer<void> allocate_bytes(std::size_t bytes) override {
    Buffer<void> buffer = queue_.allocate(bytes);
    queue_.fill_with_zeros(buffer.get());
    return buffer;
  }

  Buffer<void> allocate_host_bytes(std::size_t bytes) override {
    const auto memory = std::make_shared<std::vector<std::byte>>(bytes);
    return {memory, memory->data()};
  }

  void reserve_scratch(std::size_t bytes) override { queue_.reserve_scratch(bytes); }

  Weight upload(const Matrix& matrix, const WeightRole& role) override {
    return vulkan::upload(queue_, pool_, matrix, role);
  }

  std::pair<Weight, Weight> upload_offloaded(const Matrix& gate_up, const Matrix& down, int experts,
                                             int resident) override {
    const auto layer =
        std::make_shared<vulkan::OffloadedLayer>(queue_, pool_, std::array{gate_up, down}, experts, resident);
    offloaded_[layer->view(0).data] = layer;
    return {{layer, layer->view(0)}, {layer, layer->view(1)}};
  }

  [[nodiscard]] std::size_t fetched_bytes() const override { return fetched_bytes_; }

  void write(void* to, std::span<const std::byte> from) override { queue_.write(to, from); }
  void copy(void* to, const void* from, std::size_t bytes) override { queue_.copy(to, from, bytes); }
  void read(const void* from, std::span<std::byte> to) override { queue_.read(from, to); }

  void run(const PassShape& shape, const Wiring& wiring) override {
    place_offloaded_experts();
    queue_.run(shape, wiring);
  }

  std::vector<KernelTime> profile(const Wiring& wiring) override {
    place_offloaded_experts();
    return queue_.profile(wiring);
  }

  double measure_read_bandwidth() override {
    constexpr int kThreadChunks = 64;
    constexpr std::size_t kWorkgroupBytes = area(vulkan::kUsualThreads * kThreadChunks, 16);
    const std::size_t most_bytes =
        std::min({2048 * kMebibyte, memory().free_bytes / 2, queue_.gpu().largest_allocation});
    const auto workgroups = static_cast<int>(most_bytes / kWorkgroupBytes);
    const Buffer<void> data = allocate_bytes(workgroups * kWorkgroupBytes);
    return best_bytes_per_second(workgroups * kWorkgroupBytes, [&](vulkan::Recorder& recorder) {
      recorder.launch({"read", {"read_all"}, {workgroups}}, vulkan::ReadAllArguments{data.get(), kThreadChunks});
    });
  }

  double measure_link_bandwidth() override {
    if (queue_.gpu().shares_host_memory()) return 0;
    constexpr std::size_t kBytes = 256 * kMebibyte;
    const Buffer<void> to = queue_.allocate(kBytes);
    const vulkan::HostBuffer from = queue_.allocate_on_host(kBytes);
    return best_bytes_per_second(
        kBytes, [&](vulkan::Recorder& recorder) { recorder.copy(to.get(), from.address.get(), kBytes); });
  }

  void clear(std::span<int> counters) override {
    queue_.begin_operation().fill_with_zeros(counters.data(), counters.size_bytes());
  }
  void embed(const Embed& op) override { vulkan::embed(queue_.begin_operation(), op); }
  void linear(const Linear& op) override { vulkan::linear(queue_.begin_operation(), op); }
  void add_rms_norm(const AddRmsNorm& op) override { vulkan::add_rms_norm(queue_.begin_operation(), op); }
  void attention(const Attention& op) override { vulkan::attention(queue_.begin_operation(), op); }
  void gated_mlp(const GatedMlp& op) override { vulkan::gated_mlp(queue_.begin_operation(), op); }
  void route(const Route& op) override { vulkan::route(queue_.begin_operation(), op); }

  void experts(const Experts& op) override {
    const auto found = offloaded_.find(op.weights.gate_up.data);
    vulkan::experts(queue_.begin_operation(), op, found != offloaded_.end() ? found->second.lock()->loads() : nullptr);
  }

  void head(const Head& op) override { vulkan::head(queue_.begin_operation(), op); }
  void accept(const Accept& op) override { vulkan::accept(queue_.begin_operation(), op); }
  void cut_patches(const CutPatches& op) override { vulkan::cut_patches(queue_.begin_operation(), op); }
  void patch_attention(const PatchAttention& op) override { vulkan::patch_attention(queue_.begin_operation(), op); }
  void pool_patches(const PoolPatches& op) override { vulkan::pool_patches(queue_.begin_operation(), op); }

 private:
  void place_offloaded_experts() {
    std::erase_if(offloaded_, [](const auto& entry) { return entry.second.expired(); });
    if (!offloaded_.empty()) queue_.finish();
    for (const auto& [table, layer] : offloaded_) fetched_bytes_ += layer.lock()->place_for_next_pass();
  }

  double best_bytes_per_second(std::size_t bytes, const std::function<void(vulkan::Recorder&)>& move_bytes) {
    const std::vector<KernelTime> times = profile([&] {
      for (int round = 0; round < kBandwidthRounds; ++round) move_bytes(queue_.begin_operation());
    });
    return static_cast<double>(bytes) / std::ranges::min(times, {}, &KernelTime::milliseconds).milliseconds * 1e3;
  }

  vulkan::Queue queue_;
  ThreadPool pool_;
  std::map<const std::byte*, std::weak_ptr<vulkan::OffloadedLayer>> offloaded_;  // By the `data` of their `gate_up`.
  std::size_t fetched_bytes_ = 0;
};

}  // namespace

std::unique_ptr<Backend> open_vulkan_backend(const VulkanOptions& options) {
  const vulkan::GpuList list = vulkan::list_gpus();
  if (list.problem) throw Error(ErrorKind::device, *list.problem);
  const int index = options.index.value_or(list.best().value_or(0));
  if (index >= std::ssize(list.gpus)) {
    fail(ErrorKind::device, "there is no device vulkan:{}; this machine has {}, counted from 0", index,
         list.gpus.size());
  }
  Gpu gpu = list.gpus[index];
  if (gpu.problem) fail(ErrorKind::device, "the {} cannot be used, as {}", gpu.name, *gpu.problem);
  if (options.kernels == "matrix" && !gpu.matrices) {
    fail(ErrorKind::device, "the {} cannot run the kernels matrix; set `vulkan_kernels` to plain or auto", gpu.name);
  }
  if (options.kernels == "plain") gpu.matrices.reset();
  return std::make_unique<VulkanBackend>(index, gpu, options.threads);
}

}  // namespace fresco
