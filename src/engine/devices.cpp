#include "engine/devices.h"

#include <charconv>
#include <string_view>

#include "backend/cpu/cpu_backend.h"
#include "base/error.h"

#if FRESCO_CUDA
#include "backend/cuda/cuda_backend.h"
#endif

namespace fresco {
namespace {

constexpr int kMaxThreads = 1024;
constexpr int kMaxRanks = 64;

std::optional<int> card_number(std::string_view device) {
  constexpr std::string_view kPrefix = "cuda:";
  if (device == "cuda") return 0;
  if (!device.starts_with(kPrefix)) return {};
  int number = 0;
  const char* end = device.data() + device.size();
  const auto [rest, error] = std::from_chars(device.data() + kPrefix.size(), end, number);
  return error == std::errc{} && rest == end && number >= 0 ? std::optional(number) : std::nullopt;
}

std::unique_ptr<Backend> open_card([[maybe_unused]] int number, [[maybe_unused]] const EngineOptions& options) {
#if FRESCO_CUDA
  return open_cuda_backend(number, options.threads, options.cuda_kernels);
#else
  fail(ErrorKind::device, "this build has no CUDA; use the device cpu, or build with -DFRESCO_CUDA=ON");
#endif
}

std::unique_ptr<Backend> open_backend(const EngineOptions& options) {
  if (options.threads && (*options.threads < 1 || *options.threads > kMaxThreads)) {
    fail(ErrorKind::invalid, "threads is {}; give a number from 1 to {}", *options.threads, kMaxThreads);
  }
  if (const std::string& name = options.cuda_kernels;
      name != "auto" && name != "sm80" && name != "sm89" && name != "sm90") {
    fail(ErrorKind::invalid, "the CUDA kernels '{}' are unknown; use auto, sm80, sm89 or sm90", name);
  }
  if (const std::optional<int> number = card_number(options.device)) return open_card(*number, options);
  if (options.device != "auto" && options.device != "cpu") {
    fail(ErrorKind::invalid, "the device '{}' is unknown; use auto, cpu, cuda or cuda:N", options.device);
  }
#if FRESCO_CUDA
  if (options.device == "auto" && has_usable_card()) return open_card(0, options);
#endif
  if (options.gpu_memory_bytes || options.offload_layers.value_or(0) > 0 || options.cuda_kernels != "auto") {
    fail(ErrorKind::invalid,
         "--gpu-memory, --offload-layers and --cuda-kernels need a card, and the device is the CPU; leave them out");
  }
  return std::make_unique<CpuBackend>(options.threads);
}

}  // namespace

Backends open_backends(const EngineOptions& options) {
  const int ranks = options.tensor_parallel;
  if (ranks < 1 || ranks > kMaxRanks)
    fail(ErrorKind::invalid, "--tensor-parallel is {}; give 1 to {}", ranks, kMaxRanks);
  if ((ranks > 1 && options.device != "cpu") || options.device.find(',') != std::string::npos) {
    fail(ErrorKind::invalid,
         "fresco cannot split a model over cards; name one card, or try --tensor-parallel with --device cpu");
  }
  Backends backends;
  backends.push_back(open_backend(options));
  if (ranks == 1) return backends;
  backends.clear();
  const int threads = std::max(ThreadPool(options.threads).threads() / ranks, 1);
  const auto team = std::make_shared<cpu::Team>(ranks);
  for (int rank = 0; rank < ranks; ++rank) backends.push_back(std::make_unique<CpuBackend>(threads, team, rank));
  return backends;
}

}  // namespace fresco
