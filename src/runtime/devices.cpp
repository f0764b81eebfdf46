#include "runtime/devices.h"

#include <algorithm>
#include <charconv>
#include <numeric>
#include <ranges>
#include <set>
#include <string_view>

#include "backend/cpu/cpu_backend.h"
#include "backend/cuda/driver.h"
#include "base/error.h"

#if FRESCO_CUDA
#include "backend/cuda/cuda_backend.h"
#endif

namespace fresco {
namespace {

constexpr bool kHasCuda = FRESCO_CUDA != 0;

[[noreturn]] void refuse_device(std::string_view device) {
  fail(ErrorKind::invalid, "the device '{}' is unknown; use auto, cpu, cuda, cuda:N, or a list such as cuda:0,1",
       device);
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
}

bool wants_cards(std::string_view device) {
  if (device != "auto") return device != "cpu";
  return kHasCuda && cuda::examine_first_card(FRESCO_CUDA_MAJOR).name.has_value();
}

/// Returns the index of each rank's card.
std::vector<int> cards_of(std::string_view device, int ranks) {
  constexpr std::string_view kPrefix = "cuda:";
  std::vector<int> cards;
  if (device == "auto" || device == "cuda") {
    cards.resize(ranks);
    std::iota(cards.begin(), cards.end(), 0);
    return cards;
  }
  if (!device.starts_with(kPrefix) || device == kPrefix) refuse_device(device);
  for (const auto part : std::views::split(device.substr(kPrefix.size()), ',')) {
    const char* end = part.data() + part.size();
    const auto [rest, error] = std::from_chars(part.data(), end, cards.emplace_back());
    if (error != std::errc{} || rest != end || cards.back() < 0) refuse_device(device);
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

}  // namespace

std::optional<std::string> explain_unused_card(const EngineOptions& options) {
  if (options.device != "auto") return {};
  const cuda::FirstCard card = cuda::examine_first_card(FRESCO_CUDA_MAJOR);
  if (kHasCuda || !card.name) return card.problem;
  return fmt::format("this build has no CUDA; install fresco with CUDA to use the {}", *card.name);
}

Backends open_backends(const EngineOptions& options, RanksOpened ranks) {
  check_options(options);
  return wants_cards(options.device) ? open_cards(cards_of(options.device, options.tensor_parallel), options, ranks)
                                     : open_cpu(options);
}

}  // namespace fresco
