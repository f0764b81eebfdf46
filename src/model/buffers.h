// The buffers that passes work in. Each table here both allocates them and gives the memory plan their size.
#pragma once

#include <vector>

#include "backend/backend.h"
#include "checkpoint/config.h"
#include "model/shard.h"

namespace fresco {

/// The largest batch and KV cache that a model is set up for.
struct Capacity {
  int prompt_rows = 0;  ///< The prefill rows of one batch, over all its segments.
  int slots = 1;        ///< How many canvases can be in progress at once.
  PerPool<int> pages{};
};

/// Everything that the sizes of one rank's buffers follow from.
struct BufferSpec {
  const Config& config;
  Capacity capacity;
  Shard shard;
  DeviceTraits device;

  /// The largest operations that the model will run.
  [[nodiscard]] OperationSizes sizes() const;
  /// The size of the largest packed batch.
  [[nodiscard]] std::size_t batch_bytes() const;
};

/// Hands out a table's buffers and adds up their bytes. Without a backend it only adds, and the buffers are null.
/// An empty device buffer is null too.
class BufferAllocator {
 public:
  explicit BufferAllocator(Backend* backend = nullptr) : backend_(backend) {}

  template <class T>
  Buffer<T> zeros(std::size_t count) {
    device_bytes_ += count * sizeof(T);
    return backend_ != nullptr && count > 0 ? backend_->allocate<T>(count) : nullptr;
  }

  template <class T>
  Buffer<const T> constant(const std::vector<T>& values) {
    device_bytes_ += values.size() * sizeof(T);
    return backend_ != nullptr && !values.empty() ? backend_->copy_in(values) : nullptr;
  }

  template <class T>
  Buffer<T> on_host(std::size_t count) {
    host_bytes_ += count * sizeof(T);
    return backend_ != nullptr ? backend_->allocate_on_host<T>(count) : nullptr;
  }

  [[nodiscard]] std::size_t device_bytes() const { return device_bytes_; }
  [[nodiscard]] std::size_t host_bytes() const { return host_bytes_; }

 private:
  Backend* backend_;
  std::size_t device_bytes_ = 0;
  std::size_t host_bytes_ = 0;
};

/// Room for a `GemmInput` of either type.
struct InputBuffer {
  Buffer<Bf16> values;
  Buffer<float> fp8_scales;

  /// The input in the type that `reader` takes.
  [[nodiscard]] GemmInput of(const WeightView& reader) const {
    return {values.get(), reader.takes_fp8 ? fp8_scales.get() : nullptr};
  }
};

/// The text model's buffers, apart from weights and the KV cache. `text_buffers` gives their shapes.
struct TextBuffers {
  // Constants.
  PerPool<Buffer<const float>> rope_frequencies;
  Buffer<const Choice> unit_choices;  ///< With tensor parallelism: one choice of weight 1 for each row.

  // State that lasts from step to step.
  Buffer<std::byte> canvases;  ///< The data of `CanvasSlots`.
  Buffer<float> soft_state;    ///< The self-conditioning that each slot's last step left.

  // The inputs of one pass.
  Buffer<std::byte> batch;
  Buffer<float> soft_tokens;  ///< What the vision tower made of the batch's images.

  // Its activations.
  Buffer<float> conditioning;  ///< The self-conditioning of the batch's canvas rows.
  Buffer<float> residual;
  InputBuffer normed;  ///< The input of the next dense GEMM.
  Buffer<Bf16> qkv;
  InputBuffer attended;
  Buffer<Bf16> branch;  ///< The output of attention or of a dense MLP, before it joins the residual stream.
  Buffer<Bf16> router_in;
  Buffer<Choice> choices;
  Buffer<int> listed_rows;
  Buffer<int> listed_choices;
  InputBuffer experts_in;
  Buffer<Bf16> experts_out;
  Buffer<Bf16> mixture;  ///< With tensor parallelism: the experts' weighted results, summed over the ranks.

  // Its outputs.
  Buffer<int> expert_loads;
  Buffer<RankedToken> ranked;
  Buffer<float> next_logits;

  // Copies that the host reads.
  Buffer<std::byte> host_canvases;
  Buffer<float> host_next_logits;
};

/// The vision tower's buffers. `vision_buffers` gives their shapes.
struct VisionBuffers {
  // Constants.
  Buffer<const float> rope_frequencies;
  Buffer<const float> ones;  ///< The weight for an RMSNorm that has none.

  // The input.
  Buffer<PatchGrid> grid;
  Buffer<std::uint8_t> pixels;

  // Activations, as in `TextBuffers`.
  Buffer<Bf16> patches;
  Buffer<float> residual;
  Buffer<Bf16> normed;
  Buffer<float> qkv;
  Buffer<Bf16> attended;
  Buffer<Bf16> branch;
  Buffer<float> pooled;

  // The output.
  Buffer<float> soft_tokens;
};

TextBuffers text_buffers(const BufferSpec& spec, BufferAllocator& allocator);
/// They are all null if the config has no vision tower. The tower runs before the text model, so its largest buffer,
/// `qkv`, lies on top of the text model's `qkv` and `experts_out`.
VisionBuffers vision_buffers(const BufferSpec& spec, const TextBuffers& text, BufferAllocator& allocator);

/// What both tables take of the device's memory.
std::size_t buffer_bytes(const BufferSpec& spec);

/// An image's patches are padded to a multiple of this.
int patch_granule(const DeviceTraits& device);

}  // namespace fresco
