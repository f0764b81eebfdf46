#pragma once

#include <chrono>
#include <cstddef>
#include <filesystem>
#include <functional>
#include <memory>
#include <optional>
#include <string>
#include <string_view>
#include <vector>

#include "fresco/error.h"
#include "fresco/events.h"
#include "fresco/request.h"

namespace fresco {

[[nodiscard]] std::string_view version();

/// `int4`, `nvfp4` and `int3` name the experts' encoding. Other matrices then get FP8 on a card that has it, else 8
/// bits.
enum class Quantization : std::uint8_t { none, fp8, int8, int4, nvfp4, int3 };

inline constexpr int kMaxParallel = 64;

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

/// If the device is `auto` and takes the CPU although the machine has an NVIDIA card: the cause and the remedy, in one
/// line. The library prints nothing, so a program should show this to its user.
[[nodiscard]] std::optional<std::string> why_no_card(const EngineOptions& options);

struct Load {
  int running = 0;
  int waiting = 0;
};

class Channel;

/// The events of one request, in order. Destroying it cancels the request.
class Stream {
 public:
  Stream(Stream&& other) noexcept = default;
  Stream& operator=(Stream&& other) noexcept;
  ~Stream();

  /// The next event, or nothing if none comes within `wait`. Throws `Error` if the request failed.
  std::optional<Event> next(std::chrono::milliseconds wait);

  /// Waits for `Finished`, and folds the events that `next` has not taken.
  Reply collect();

  /// Ends the request after the forward pass that is running. `Finished` still comes.
  void cancel();

 private:
  friend class Engine;
  explicit Stream(std::shared_ptr<Channel> channel);

  std::shared_ptr<Channel> channel_;
};

/// A loaded model and the thread that runs it. Thread-safe; requests start in arrival order.
class Engine {
 public:
  /// Loads `model`, a checkpoint's folder or a GGUF file. Throws `Error`: checkpoint, device or invalid.
  explicit Engine(const std::filesystem::path& model, const EngineOptions& options = {});
  Engine(Engine&& other) noexcept;
  Engine& operator=(Engine&& other) noexcept;
  /// Cancels every unfinished request.
  ~Engine();

  /// Checks and queues a request. Throws `Error`: invalid, image, too_long, busy, or device once it has `failed`.
  [[nodiscard]] Stream submit(const Request& request);

  /// Several replies to one request, which take one place in the queue. Reply `i` has the request's seed plus `i`.
  [[nodiscard]] std::vector<Stream> submit(const Request& request, int replies);

  /// The ids that the model would read.
  [[nodiscard]] Tokens prompt_tokens(const Request& request) const;

  /// Without `<bos>`. With `markers`, those in the text are special tokens.
  [[nodiscard]] Tokens tokenize(std::string_view text, bool markers) const;
  /// Markers give their own text.
  [[nodiscard]] std::string detokenize(const Tokens& tokens) const;
  /// One token's bytes, which may be part of a character.
  [[nodiscard]] std::string token_bytes(Token token) const;

  [[nodiscard]] Load load() const;
  [[nodiscard]] int context_tokens() const;
  [[nodiscard]] std::string device_name() const;
  [[nodiscard]] int offloaded_layers() const;
  /// Whether the device has had an error that only a new process can clear.
  [[nodiscard]] bool failed() const;

 private:
  struct Impl;
  std::unique_ptr<Impl> impl_;
};

}  // namespace fresco
