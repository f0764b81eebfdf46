#include "backend/cuda/cuda_backend.h"

#include <algorithm>

#include "backend/cuda/collective.h"
#include "backend/cuda/driver.h"
#include "backend/cuda/gemm_runner.h"
#include "backend/cuda/kernels/kernels.h"
#include "backend/cuda/sm80/kernels.h"
#include "backend/cuda/sm90/kernels.h"
#include "backend/cuda/uploader.h"
#include "base/error.h"
#include "base/os.h"

namespace fresco {
namespace {

using cuda::Architecture;
using cuda::check;
using cuda::kLeastMajorCapability;
namespace sm80 = cuda::sm80;
namespace sm90 = cuda::sm90;

cudaDeviceProp select_card(int card) {
  int count = 0;
  if (const cudaError_t status = cudaGetDeviceCount(&count); status != cudaSuccess) {
    fail(ErrorKind::device,
         "CUDA finds no card ({}); install an NVIDIA driver for CUDA {} or later, or use the device cpu",
         cudaGetErrorString(status), CUDART_VERSION / 1000);
  }
  if (card >= count) {
    fail(ErrorKind::device, "there is no card cuda:{}; this machine has {}, counted from 0", card, count);
  }
  cudaDeviceProp properties{};
  check(cudaGetDeviceProperties(&properties, card), "asking about the card");
  if (properties.major < kLeastMajorCapability) {
    fail(ErrorKind::device, "the {} has compute capability {}.{}, and fresco needs {}.0; use the device cpu",
         properties.name, properties.major, properties.minor, kLeastMajorCapability);
  }
  check(cudaSetDevice(card), "selecting the card");
  return properties;
}

/// The newest architecture that both the current card and this build's code for it have.
Architecture newest_architecture(const cudaDeviceProp& properties) {
  const int capability = sm80::compiled_capability();
  // Hopper's own instructions do not exist on later cards.
  if (properties.major == 9 && capability == 90) return Architecture::sm90;
  if (capability >= 89) return Architecture::sm89;
  return properties.major == 8 && properties.minor == 0 ? Architecture::sm80 : Architecture::sm86;
}

Architecture choose_architecture(const cudaDeviceProp& properties, std::string_view wanted) {
  constexpr std::array<std::string_view, 4> kNames{"sm80", "sm86", "sm89", "sm90"};  // In the order of `Architecture`.
  const auto newest = static_cast<int>(newest_architecture(properties));
  const auto chosen = wanted == "auto" ? newest : std::ranges::find(kNames, wanted) - kNames.begin();
  if (chosen > std::max(newest, static_cast<int>(Architecture::sm86))) {
    fail(ErrorKind::device, "the {} cannot run the kernels {}; set `cuda_kernels` to {} or auto", properties.name,
         wanted, kNames[newest]);
  }
  return static_cast<Architecture>(chosen);
}

/// The driver limits a kernel's time on a card with a display, and always under WSL2.
bool drives_display(int card) {
  int has_time_limit = 0;
  check(cudaDeviceGetAttribute(&has_time_limit, cudaDevAttrKernelExecTimeout, card), "asking about the card");
  return has_time_limit != 0;
}

/// A bandwidth is the best of this many timings.
constexpr int kBandwidthRounds = 5;

double best_bytes_per_second(std::size_t bytes, const std::vector<KernelTime>& times) {
  const double milliseconds = std::ranges::min(times, {}, &KernelTime::milliseconds).milliseconds;
  return static_cast<double>(bytes) / milliseconds * 1e3;
}

class CudaBackend final : public Backend {
 public:
  CudaBackend(int card, const cudaDeviceProp& properties, const CudaOptions& options, int ranks_here,
              std::unique_ptr<cuda::Collective> collective)
      : card_(card),
        name_(properties.name),
        drives_display_(drives_display(card)),
        is_integrated_(properties.integrated != 0),
        ranks_here_(ranks_here),
        collective_(std::move(collective)),
        queue_(properties.multiProcessorCount, choose_architecture(properties, options.kernels)),
        uploader_(options.threads, queue_.stream()) {}

  [[nodiscard]] DeviceTraits traits() const override {
    return {.name = name_,
            .row_granule = 64,
            .prompt_chunk = queue_.is_sm90() ? 4096 : 2048,
            .is_card = true,
            .has_fp8 = cuda::has_fp8_tensor_cores(queue_.architecture()),
            .ranks_here = ranks_here_,
            .drives_display = drives_display_,
            .shares_host_memory = is_integrated_};
  }

  // After a sticky error, every CUDA call fails.
  [[nodiscard]] bool lost() const override {
    return (collective_ && collective_->abandoned()) || cudaSetDevice(card_) != cudaSuccess ||
           cudaStreamSynchronize(queue_.stream()) != cudaSuccess;
  }

  [[nodiscard]] MemoryUse memory() const override {
    make_current();
    cuda::MemoryInfo info;
    check(cudaMemGetInfo(&info.free_bytes, &info.total_bytes), "asking about memory");
    return cuda::memory_use(traits(), info, os::available_ram_bytes());
  }

  [[nodiscard]] MemoryCosts memory_costs() const override { return cuda::memory_costs(ranks_here_); }

  Buffer<void> allocate_bytes(std::size_t bytes) override {
    make_current();
    Buffer<void> buffer = cuda::allocate_device(bytes);
    check(cudaMemsetAsync(buffer.get(), 0, bytes, queue_.stream()), "clearing memory");
    return buffer;
  }

  Buffer<void> allocate_host_bytes(std::size_t bytes) override {
    make_current();
    return cuda::allocate_host(bytes);
  }

  void reserve(std::size_t bytes) override {
    make_current();
    uploader_.reserve(bytes);
  }

  void reserve_scratch(std::size_t bytes) override {
    make_current();
    queue_.reserve_scratch(bytes);
  }

  Weight upload(const Matrix& matrix, const WeightRole& role) override {
    make_current();
    return uploader_.upload(matrix, role, gemms_.layout_of(matrix, role));
  }

  std::pair<Weight, Weight> upload_offloaded(const Matrix& gate_up, const Matrix& down, int experts,
                                             int resident) override {
    make_current();
    const auto as = [&](const Matrix& matrix, WeightRole::Use use) {
      return cuda::Uploader::ExpertMatrix{matrix, {use, experts}, gemms_.layout_of(matrix, {use, experts})};
    };
    const cuda::Uploader::ExpertMatrix first = as(gate_up, WeightRole::Use::gate_up);
    const cuda::Uploader::ExpertMatrix second = as(down, WeightRole::Use::down);
    const std::shared_ptr<OffloadedExperts> layer = uploader_.upload_offloaded(first, second, resident);
    fetcher_.add_layer(layer);
    const auto weight_of = [&](WeightView layout) {
      layout.offloaded = layer.get();
      return Weight{layer, layout};
    };
    return {weight_of(first.layout), weight_of(second.layout)};
  }

  [[nodiscard]] std::size_t fetched_bytes() const override { return fetcher_.fetched_bytes(); }

  // CUDA stages a copy from pageable memory before the call returns, so the caller may reuse `from` at once.
  void write(void* to, std::span<const std::byte> from) override {
    make_current();
    check(cudaMemcpyAsync(to, from.data(), from.size(), cudaMemcpyHostToDevice, queue_.stream()), "writing");
  }

  void copy(void* to, const void* from, std::size_t bytes) override {
    make_current();
    check(cudaMemcpyAsync(to, from, bytes, cudaMemcpyDeviceToDevice, queue_.stream()), "copying");
  }

  void read(const void* from, std::span<std::byte> to) override {
    make_current();
    check(cudaMemcpyAsync(to.data(), from, to.size(), cudaMemcpyDeviceToHost, queue_.stream()), "running a pass");
    check(cudaStreamSynchronize(queue_.stream()), "running a pass");
  }

  void run(const PassShape& shape, const Wiring& wiring) override {
    make_current();
    queue_.run(shape, wiring);
  }

  std::vector<KernelTime> profile(const Wiring& wiring) override {
    make_current();
    return queue_.profile(wiring);
  }

  double measure_read_bandwidth() override {
    constexpr std::size_t kMostBytes = std::size_t{8} << 30U;
    const std::size_t bytes = std::min(kMostBytes, memory().free_bytes / 2);
    const Buffer<void> data = allocate_bytes(bytes);
    const std::vector<KernelTime> times = profile([&] {
      for (int round = 0; round < kBandwidthRounds; ++round)
        cuda::read_all(queue_.begin_operation(), data.get(), bytes);
    });
    return best_bytes_per_second(bytes, times);
  }

  double measure_link_bandwidth() override {
    constexpr std::size_t kBytes = 256U << 20U;
    const Buffer<void> to = allocate_bytes(kBytes);
    const cuda::HostMemory from = cuda::allocate_host(kBytes);
    const std::vector<KernelTime> times = profile([&] {
      for (int round = 0; round < kBandwidthRounds; ++round) {
        queue_.record_host_work([&] { write(to.get(), {from.get(), kBytes}); });
        queue_.launched("copy");
      }
    });
    return best_bytes_per_second(kBytes, times);
  }

  void clear(std::span<int> counters) override {
    check(cudaMemsetAsync(counters.data(), 0, counters.size_bytes(), queue_.stream()), "clearing counters");
  }

  void embed(const Embed& op) override { cuda::embed(queue_.begin_operation(), op); }
  void add_rms_norm(const AddRmsNorm& op) override { cuda::add_rms_norm(queue_.begin_operation(), op); }

  void linear(const Linear& op) override {
    queue_.begin_operation();
    gemms_.linear(op);
  }

  void attention(const Attention& op) override {
    queue_.begin_operation();
    auto* queries = queue_.scratch<Bf16>(area(op.batch.shape.rows * op.heads, op.head_size));
    cuda::rope_and_cache(queue_, op, queries);
    (queue_.is_sm90() ? sm90::attention : sm80::attention)(queue_, op, queries);
  }

  void gated_mlp(const GatedMlp& op) override {
    queue_.begin_operation();
    gemms_.gated_mlp(op);
  }

  void route(const Route& op) override {
    queue_.begin_operation();
    cuda::add_rms_norm(queue_, op.norm);
    queue_.allow_early_fork();  // The router leaves most of the card idle, so the shared expert may start beside it.
    cuda::score_and_choose_experts(queue_, op);
  }

  void experts(const Experts& op) override {
    queue_.begin_operation();
    gemms_.experts(op);
  }

  void all_reduce(const AllReduce& op) override {
    queue_.begin_operation();
    const std::size_t count = op.parts() * area(op.rows, op.width);
    auto* share = queue_.scratch<Bf16>(count);
    cuda::pack_share(queue_, op, share);
    const cuda::Addends addends = collective_->exchange(queue_, {share, count});
    queue_.launched("all_reduce.exchange");
    cuda::unpack_sum(queue_, op, addends);
  }

  void abandon_ranks() override {
    if (collective_) collective_->abandon();
  }

  void head(const Head& op) override {
    queue_.begin_operation();
    const int rows = op.batch.shape.canvas_rows;
    const cuda::HeadSoftmax softmax{.exps = queue_.scratch<Bf16>(area(rows, op.table.rows)),
                                    .normalisers = queue_.scratch<float>(rows)};

    // Each canvas takes the same way whatever shares its pass, so a batch may need both.
    const int stored_rows = cuda::all_fit_plain_scale(op) ? 0 : std::min(rows, cuda::kStoredLogitRows);
    auto* stored_logits = queue_.scratch<float>(area(stored_rows, op.table.rows));
    if (op.batch.shape.has_adaptive_canvas) {
      adaptive_head(op, softmax, stored_logits);
    } else {
      if (cuda::any_fits_plain_scale(op)) cuda::sample(queue_, op, fused_head(op, softmax));
      if (!cuda::all_fit_plain_scale(op)) head_with_stored_logits(op, softmax, stored_logits);
    }

    // Self-conditioning: the softmax times the embedding table.
    if (op.sparse) return cuda::gather_soft_state(queue_, op, softmax);
    // Hopper's TMA cannot gather rows, so it takes a canvas's two tiles. Elsewhere certain rows often leave just one.
    const bool skips_certain = !queue_.is_sm90();
    const int splits = cuda::splits_for_summing_rows(op.table, skips_certain ? 1 : 2, queue_.sm_count());
    const cuda::PlainGemm gemm{.rows = rows,
                               .in = softmax.exps,
                               .weight = op.table,
                               .float_out = queue_.scratch<float>(area(splits * rows, op.table.columns)),
                               .sums_rows = true,
                               .splits = splits,
                               .listed = skips_certain ? cuda::list_uncertain_rows(queue_, op) : cuda::RowList{}};
    gemms_.plain("head.soft_embed", gemm);
    cuda::store_soft_state(queue_, op, gemm, softmax.normalisers);
  }

  void accept(const Accept& op) override { cuda::accept(queue_.begin_operation(), op); }
  void cut_patches(const CutPatches& op) override { cuda::cut_patches(queue_.begin_operation(), op); }
  void patch_attention(const PatchAttention& op) override { cuda::patch_attention(queue_.begin_operation(), op); }
  void pool_patches(const PoolPatches& op) override { cuda::pool_patches(queue_.begin_operation(), op); }

 private:
  cuda::FusedHead fused_head(const Head& op, const cuda::HeadSoftmax& softmax) {
    return (queue_.is_sm90() ? sm90::fused_head : sm80::fused_head)(queue_, op, softmax);
  }

  /// Takes the softmax untempered, and again at the schedules that follow from it. Warm canvases need only one GEMM.
  void adaptive_head(const Head& op, const cuda::HeadSoftmax& softmax, float* stored_logits) {
    const Head untempered = cuda::untemper(queue_, op);
    cuda::FusedHead fused{};
    if (cuda::any_fits_plain_scale(untempered)) {
      fused = fused_head(untempered, softmax);
      cuda::sample(queue_, untempered, fused);
    } else {
      head_with_stored_logits(untempered, softmax, stored_logits);
    }
    const Head adapted = cuda::adapt_schedules(queue_, op);
    if (cuda::any_fits_plain_scale(adapted)) {
      cuda::retemper(queue_, adapted, fused);
      cuda::sample(queue_, adapted, fused);
    }
    if (!cuda::all_fit_plain_scale(adapted)) head_with_stored_logits(adapted, softmax, stored_logits);
  }

  void head_with_stored_logits(const Head& op, const cuda::HeadSoftmax& softmax, float* logits) {
    const int all_rows = op.batch.shape.canvas_rows;
    for (int first = 0; first < all_rows; first += cuda::kStoredLogitRows) {
      const int rows = std::min(cuda::kStoredLogitRows, all_rows - first);
      const Bf16* in = op.in + area(first, op.table.columns);
      gemms_.plain("head.logits", {.rows = rows, .in = in, .weight = op.table, .float_out = logits});
      sm80::softmax_and_sample(queue_, op, {logits, first, rows}, softmax);
    }
  }

  /// The current card belongs to the thread, and a backend is made on one thread and run on another.
  void make_current() const { check(cudaSetDevice(card_), "selecting the card"); }

  int card_;
  std::string name_;
  bool drives_display_;
  bool is_integrated_;
  int ranks_here_;
  std::unique_ptr<cuda::Collective> collective_;  // Null for a lone rank. It must outlive the queue's graphs.
  cuda::Queue queue_;
  cuda::ExpertFetcher fetcher_{queue_};
  cuda::GemmRunner gemms_{queue_, fetcher_};
  cuda::Uploader uploader_;
};

}  // namespace

Backends open_cuda_backends(std::span<const int> cards, const CudaOptions& options) {
  const cudaDeviceProp first = select_card(cards.front());
  for (const int card : cards.subspan(1)) {
    if (const cudaDeviceProp other = select_card(card); std::string_view(other.name) != first.name) {
      fail(ErrorKind::device, "cuda:{} ({}) and cuda:{} ({}) are of unlike kinds; name cards of one kind",
           cards.front(), first.name, card, other.name);
    }
  }
  const auto ranks_here = static_cast<int>(std::ranges::count(cards, cards.front()));
  cuda::Collectives collectives(1);
  if (ranks_here > 1) {
    collectives = cuda::share_one_card(ranks_here);
  } else if (cards.size() > 1 || options.always_reduce) {
    collectives = cuda::connect_by_nccl(cards);
  }
  Backends backends;
  for (std::size_t rank = 0; rank < cards.size(); ++rank) {
    const int here = collectives[rank] ? ranks_here : 0;
    backends.push_back(std::make_unique<CudaBackend>(cards[rank], select_card(cards[rank]), options, here,
                                                     std::move(collectives[rank])));
  }
  return backends;
}

}  // namespace fresco
