#pragma once

#include <array>
#include <cstddef>
#include <cstdint>
#include <functional>
#include <optional>
#include <string>

namespace fresco {

/// `int4`, `nvfp4` and `int3` name the experts' encoding. Other matrices then get FP8 on a card that has it, else 8
/// bits.
enum class Quantization : std::uint8_t { none, fp8, int8, int4, nvfp4, int3 };

/// How many soft tokens an image may become, at most.
inline constexpr std::array kImageBudgets{70, 140, 280, 560, 1120};

inline constexpr int kMaxParallel = 64;
inline constexpr int kMaxTensorParallel = 64;
inline constexpr int kMaxThreads = 1024;

struct EngineOptions {
  /// `cpu`, `cuda`, `cuda:N`, a card for each rank as in `cuda:0,1`, or `auto`: `cuda` if there is a usable card, else
  /// the CPU.
  std::string device = "auto";
  /// Tokens of prompt and reply together. Unset: the model's, or as many as fit in memory.
  std::optional<int> context_tokens;
  /// CPU threads. Unset: one for each processor that the process may use.
  std::optional<int> threads;
  /// Applied while loading, to matrices that have more bits.
  Quantization quantize = Quantization::none;
  /// The most that fresco may take of a card, with what the driver holds for it. Unset: all that is free.
  std::optional<std::size_t> gpu_memory_bytes;
  /// How many layers keep their experts in the host's RAM. Unset: as few as the card's memory allows.
  std::optional<int> offload_layers;
  /// The newest CUDA kernels to use: `sm80`, `sm89`, `sm90`, or `auto` for the card's own.
  std::string cuda_kernels = "auto";
  /// Conditions each step only on the tokens that the last gave a probability of 0.001 or more. It is not exact.
  bool sparse_conditioning = false;
  /// Whether to load the vision tower, if the checkpoint has one.
  bool vision = true;
  /// The default budget of an image: one of `kImageBudgets`. Unset: the checkpoint's.
  std::optional<int> image_tokens;
  /// Into how many shards the weights are cut. Each takes a card, or a share of the CPU's threads.
  int tensor_parallel = 1;
  /// How many requests may run at once, up to `kMaxParallel`. Each has room for a whole context.
  int parallel = 1;
  /// Whether a prompt reuses what earlier requests left in the KV cache.
  bool prefix_cache = true;
  /// How many requests may wait behind those that run. Unset: any number.
  std::optional<int> max_waiting;
  /// Called on the constructing thread as the weights are loaded. It may throw, to give up.
  std::function<void(std::size_t loaded_bytes, std::size_t total_bytes)> on_load;
};

}  // namespace fresco
