#include "runtime/devices.h"

#include <algorithm>
#include <charconv>
#include <cstdlib>
#include <numeric>
#include <ranges>
#include <set>
#include <string_view>

#include "backend/cpu/cpu_backend.h"
#include "backend/cuda/driver.h"
#include "backend/vulkan/gpu.h"
#include "backend/vulkan/vulkan_backend.h"
#include "base/error.h"
#include "base/host.h"

#if FRESCO_CUDA
#include "backend/cuda/cuda_backend.h"
#endif

namespace fresco {
namespace {

constexpr bool kHasCuda = FRESCO_CUDA != 0;

[[noreturn]] void refuse_device(std::string_view device) {
  fail(ErrorKind::invalid,
       "the device '{}' is unknown; use auto, cpu, cuda, cuda:N, a list such as cuda:0,1, vulkan or vulkan:N", device);
}

void check_options(const EngineOptions& options) {
  if (options.tensor_parallel < 1 || options.tensor_parallel > kMaxTensorParallel)
    fail(ErrorKind::invalid, "`tensor_parallel` is {}; give 1 to {}", options.tensor_parallel, kMaxTensorParallel);
  if (options.threads && (*options.threads < 1 || *options.threads > kMaxThreads)) {
    fail(ErrorKind::invalid, "`threads` is {}; give a number from 1 to {}", *options.threads, kMaxThreads);
  }
  if (const std::string& name = options.cuda_kernels;
      name != "auto" && name != "sm80" && name != "sm86" && name != "sm89" && name != "sm90") {
    fail(ErrorKind::invalid, "the CUDA kernels '{}' are unknown; use auto, sm80, sm86, sm89 or sm90", name);
  }
  if (const std::string& name = options.vulkan_kernels; name != "auto" && name != "matrix" && name != "plain") {
    fail(ErrorKind::invalid, "the Vulkan kernels '{}' are unknown; use auto, matrix or plain", name);
  }
}

/// A software device is slower than the CPU's own kernels, so `auto` never takes one.
bool has_real_gpu(const vulkan::GpuList& list) {
  const std::optional<int> best = list.best();
  return best && list.gpus[*best].kind != vulkan::Gpu::Kind::software;
}

/// Vulkan would take a card that the user has hidden from CUDA. An empty value hides them all.
bool hides_cards() { return std::getenv("CUDA_VISIBLE_DEVICES") != nullptr; }  // NOLINT(concurrency-mt-unsafe)

/// The device, with `auto` replaced by what it stands for.
std::string resolve_device(const EngineOptions& options) {
  if (options.device != "auto") return options.device;
  if (kHasCuda && cuda::examine_first_card(FRESCO_CUDA_MAJOR).name) return "cuda";
  return options.tensor_parallel == 1 && !hides_cards() && has_real_gpu(vulkan::list_gpus()) ? "vulkan" : "cpu";
}

int parse_index(std::string_view text, std::string_view device) {
  int index = 0;
  const auto [rest, error] = std::from_chars(text.data(), text.data() + text.size(), index);
  if (error != std::errc{} || rest != text.data() + text.size() || index < 0) refuse_device(device);
  return index;
}

/// Returns the index of each rank's card.
std::vector<int> cards_of(std::string_view device, int ranks) {
  constexpr std::string_view kPrefix = "cuda:";
  std::vector<int> cards;
  if (device == "cuda") {
    cards.resize(ranks);
    std::iota(cards.begin(), cards.end(), 0);
    return cards;
  }
  if (!device.starts_with(kPrefix) || device == kPrefix) refuse_device(device);
  for (const auto part : std::views::split(device.substr(kPrefix.size()), ',')) {
    cards.push_back(parse_index({part.data(), part.size()}, device));
  }
  if (std::ssize(cards) != ranks) {
    fail(ErrorKind::invalid,
         "the device is '{}' and `tensor_parallel` is {}; set it to {}, or name a card for each rank", device, ranks,
         cards.size());
  }
  if (const std::size_t distinct = std::set(cards.begin(), cards.end()).size(); distinct > 1 && distinct < cards.size())
    fail(ErrorKind::invalid, "the device '{}' repeats a card; name each once, or one card for all ranks", device);
  return cards;
}

Backends open_cards([[maybe_unused]] std::span<const int> cards, [[maybe_unused]] const EngineOptions& options,
                    [[maybe_unused]] RanksOpened ranks) {
#if FRESCO_CUDA
  const bool alone = ranks == RanksOpened::first_card_alone;
  return open_cuda_backends(alone ? cards.first(1) : cards, {options.threads, options.cuda_kernels, alone});
#else
  fail(ErrorKind::device, "this build has no CUDA; use the device cpu, or build with -DFRESCO_CUDA=ON");
#endif
}

Backends open_vulkan(std::string_view device, const EngineOptions& options) {
  constexpr std::string_view kPrefix = "vulkan:";
  VulkanOptions wanted{.threads = options.threads, .kernels = options.vulkan_kernels};
  if (device != "vulkan") {
    if (!device.starts_with(kPrefix)) refuse_device(device);
    wanted.index = parse_index(device.substr(kPrefix.size()), device);
  }
  if (options.tensor_parallel > 1) {
    fail(ErrorKind::invalid, "`tensor_parallel` is {}, and Vulkan runs a single rank; leave it out",
         options.tensor_parallel);
  }
  if (options.cuda_kernels != "auto") {
    fail(ErrorKind::invalid, "`cuda_kernels` needs CUDA, and the device is {}; leave it out", device);
  }
  Backends backends;
  backends.push_back(open_vulkan_backend(wanted));
  return backends;
}

Backends open_cpu(const EngineOptions& options) {
  if (options.gpu_memory_bytes || options.offload_layers.value_or(0) > 0 || options.cuda_kernels != "auto") {
    fail(ErrorKind::invalid,
         "`gpu_memory_bytes`, `offload_layers` and `cuda_kernels` need a card, and the device is the CPU; leave them "
         "out");
  }
  const int ranks = options.tensor_parallel;
  const int threads = std::max(options.threads.value_or(ThreadPool::most_threads()) / ranks, 1);
  const auto group = ranks > 1 ? std::make_shared<RankGroup>(ranks) : nullptr;
  Backends backends;
  for (int rank = 0; rank < ranks; ++rank) backends.push_back(std::make_unique<CpuBackend>(threads, group, rank));
  return backends;
}

std::string without_cuda(std::string_view card) {
  return fmt::format("this build has no CUDA; install fresco with CUDA to use the {}", card);
}

void list_cards(std::vector<DeviceEntry>& entries) {
  const std::vector<cuda::ListedCard> cards = cuda::list_cards(FRESCO_CUDA_MAJOR);
  for (std::size_t index = 0; index < cards.size(); ++index) {
    const auto& [name, problem] = cards[index];
    entries.push_back({fmt::format("cuda:{}", index), name, problem || kHasCuda ? problem : without_cuda(name)});
  }
  if (!cards.empty()) return;
  entries.push_back(
      {"cuda", "none", cuda::examine_first_card(FRESCO_CUDA_MAJOR).problem.value_or("no NVIDIA card is visible")});
}

std::string describe(const vulkan::Gpu& gpu) {
  constexpr std::array kKinds{"discrete", "integrated", "virtual", "software"};  // In the order of `Gpu::Kind`.
  std::string text =
      fmt::format("{}, {}, {:.1f} GB", gpu.name, kKinds[static_cast<int>(gpu.kind)], gigabytes(gpu.memory_bytes));
  if (gpu.problem) return text;
  text += fmt::format("; driver {}; subgroups of {}; kernels ", gpu.driver, gpu.subgroup_size);
  if (const auto& shape = gpu.matrices) text += fmt::format("matrix ({}x{}x{}) or ", shape->m, shape->n, shape->k);
  return text + (gpu.has_integer_dot ? "plain (with int8)" : "plain");
}

}  // namespace

std::vector<DeviceEntry> list_devices() {
  std::vector<DeviceEntry> entries{{"cpu", fmt::format("{} threads, {:.1f} GB free", ThreadPool::most_threads(),
                                                       gigabytes(available_host_bytes()))}};
  list_cards(entries);
  const vulkan::GpuList list = vulkan::list_gpus();
  for (std::size_t index = 0; index < list.gpus.size(); ++index) {
    entries.push_back({fmt::format("vulkan:{}", index), describe(list.gpus[index]), list.gpus[index].problem});
  }
  if (list.problem) entries.push_back({"vulkan", "none", list.problem});

  std::string chosen = resolve_device({});
  if (chosen != "cpu") chosen += fmt::format(":{}", chosen == "vulkan" ? list.best().value_or(0) : 0);
  for (DeviceEntry& entry : entries) entry.is_default = entry.device == chosen;
  return entries;
}

std::optional<std::string> explain_unused_card(const EngineOptions& options) {
  if (options.device != "auto" || resolve_device(options) != "cpu") return {};
  const cuda::FirstCard card = cuda::examine_first_card(FRESCO_CUDA_MAJOR);
  if (card.name || card.problem) return card.name ? without_cuda(*card.name) : card.problem;
  if (hides_cards()) return {};
  for (const vulkan::Gpu& gpu : vulkan::list_gpus().gpus) {
    if (gpu.kind == vulkan::Gpu::Kind::software) continue;
    return fmt::format("the {} cannot be used, as {}", gpu.name,
                       gpu.problem.value_or("Vulkan runs a single rank; do without tensor parallelism"));
  }
  return {};
}

Backends open_backends(const EngineOptions& options, RanksOpened ranks) {
  check_options(options);
  const std::string device = resolve_device(options);
  if (device.starts_with("vulkan")) return open_vulkan(device, options);
  if (options.vulkan_kernels != "auto") {
    fail(ErrorKind::invalid,
         "`vulkan_kernels` needs Vulkan, and the device is {}; use the device vulkan, or leave it out", device);
  }
  return device == "cpu" ? open_cpu(options) : open_cards(cards_of(device, options.tensor_parallel), options, ranks);
}

}  // namespace fresco
