#pragma once

#include <array>
#include <cstddef>
#include <cstdint>
#include <filesystem>
#include <functional>
#include <optional>
#include <string>
#include <vector>

namespace fresco {

/// `int4`, `nvfp4` and `int3` name the experts' encoding. Other matrices then get FP8 on a card that has it, else 8
/// bits.
enum class Quantization : std::uint8_t { none, fp8, int8, int4, nvfp4, int3 };

/// How long a block's canvas is.
enum class CanvasPolicy : std::uint8_t {
  fixed,  ///< As the request says.
  /// Shorter when many requests run, so a reply depends on the load. A request that sets a seed or a canvas length
  /// keeps its own.
  load,
};

/// The token budgets that an image may have. A budget is the most soft tokens that the image becomes.
inline constexpr std::array kImageBudgets{70, 140, 280, 560, 1120};

inline constexpr int kMaxParallel = 64;
inline constexpr int kMaxTensorParallel = 64;
inline constexpr int kMaxThreads = 1024;

/// A LoRA adapter that is loaded beside the model.
struct Adapter {
  /// What a request calls it. An adapter without a name must be the only one, and applies to every request.
  std::string name;
  std::filesystem::path folder;  ///< As PEFT saves it.
};

struct EngineOptions {
  /// `cpu`, `cuda`, `cuda:N`, a card for each rank as in `cuda:0,1`, `vulkan`, `vulkan:N`, or `auto`. That is `cuda` if
  /// there is a usable card, else `vulkan` if there is a usable GPU and one rank, else the CPU.
  std::string device = "auto";
  /// The context length, for prompt and reply together. Unset: the model's, or as many tokens as fit in memory.
  std::optional<int> context_tokens;
  /// CPU threads. Unset: one for each processor that the process may use.
  std::optional<int> threads;
  /// Quantizes the weights while they load. Only matrices that are stored with more bits are changed.
  Quantization quantize = Quantization::none;
  /// The most GPU memory that fresco may take on a card, including the driver's overhead. Unset: all that is free, less
  /// 1 GB if others use the card.
  std::optional<std::size_t> gpu_memory_bytes;
  /// How many layers' worth of experts stay in the host's RAM. Unset: as few experts as the card's memory allows.
  std::optional<int> offload_layers;
  /// The newest CUDA kernels to use: `sm80`, `sm86`, `sm89`, `sm90`, or `auto` for the card's own. `sm86` also keeps a
  /// larger card within the limits of a GeForce card.
  std::string cuda_kernels = "auto";
  /// Restricts self-conditioning to the tokens to which the previous step gave a probability of 0.001 or more. This is
  /// an approximation.
  bool sparse_conditioning = false;
  /// Whether to load the vision tower, if the checkpoint has one.
  bool vision = true;
  /// The default budget of an image: one of `kImageBudgets`. Unset: the checkpoint's.
  std::optional<int> image_tokens;
  /// The number of shards that the weights are split into. Each takes a card, or a share of the CPU's threads.
  int tensor_parallel = 1;
  /// How many requests may run at once, up to `kMaxParallel`. They share the KV cache.
  int parallel = 1;
  CanvasPolicy canvas_policy = CanvasPolicy::fixed;
  /// Whether a prompt reuses what earlier requests left in the KV cache.
  bool prefix_cache = true;
  /// How many requests may wait behind those that run. Unset: any number.
  std::optional<int> max_waiting;
  /// Called on the constructing thread as the weights are loaded. It may throw, to give up.
  std::function<void(std::size_t loaded_bytes, std::size_t total_bytes)> on_load;
  std::vector<Adapter> adapters;
  /// Vulkan's shaders: `matrix` for cooperative matrices, `plain` for none, or `auto` for `matrix` if the GPU has them.
  std::string vulkan_kernels = "auto";
};

}  // namespace fresco
