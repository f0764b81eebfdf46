#include "model/buffers.h"

#include <algorithm>

#include "model/rope.h"

namespace fresco {
namespace {

std::vector<float> frequencies_of(const AttentionConfig& attention) {
  return rope_frequencies(attention.rope_theta, attention.head_size / 2, attention.rotated_pairs);
}

/// The widest output of `qkv_proj` in any layer.
int qkv_width(const Config& config, const Shard& shard) {
  int width = 0;
  for (int layer = 0; layer < config.layers(); ++layer) {
    const AttentionConfig& attention = config.attention(layer);
    const int key_heads = shard.kv_heads(attention).count;
    const int value_heads = config.layer_is_global[layer] ? 0 : key_heads;
    width = std::max(width, (shard.of(config.heads).count + key_heads + value_heads) * attention.head_size);
  }
  return width;
}

}  // namespace

// An image has many more rows than a batch. Coarser padding keeps the number of recorded graphs as low.
int patch_granule(const DeviceTraits& device) {
  constexpr int kRowGranules = 4;
  return kRowGranules * device.row_granule;
}

OperationSizes BufferSpec::sizes() const {
  const int canvas_rows = round_up(capacity.slots * config.canvas_length, device.row_granule);
  // Beside the prefill rows, each slot may have the one row of a token segment.
  const int other_rows = round_up(capacity.prompt_rows + capacity.slots, device.row_granule);
  int head_size = 0;
  for (int layer = 0; layer < config.layers(); ++layer) {
    head_size = std::max(head_size, config.attention(layer).head_size);
  }
  OperationSizes sizes{.rows = canvas_rows + other_rows,
                       .canvas_rows = canvas_rows,
                       .slots = capacity.slots,
                       .vocabulary = config.vocabulary,
                       .hidden = config.hidden,
                       .attention_width = shard.of(config.heads).count * head_size,
                       .head_size = head_size,
                       .mlp_width = config.mlp_width,  // the self-conditioning MLP is not sharded
                       .experts = config.experts,
                       .expert_width = config.expert_width,
                       .top_k = config.top_k};
  if (const auto& vision = config.vision) {
    sizes.vision = {.patches = round_up(vision->most_patches(), patch_granule(device)),
                    .hidden = vision->hidden,
                    .heads = vision->heads,
                    .mlp_width = vision->mlp_width};
  }
  return sizes;
}

// At worst each row is a segment of its own. A page may be listed more than once, so there is room for twice the pools.
std::size_t BufferSpec::batch_bytes() const {
  const int rows = sizes().rows;
  const int listed_pages = 2 * (capacity.pages[kSlidingPool] + capacity.pages[kGlobalPool]);
  return Batch::packed_bytes({.rows = rows, .segments = rows}, listed_pages);
}

TextBuffers text_buffers(const BufferSpec& spec, BufferAllocator& allocator) {
  const Config& config = spec.config;
  const OperationSizes sizes = spec.sizes();
  const int rows = sizes.rows;
  const int hidden = config.hidden;
  const int slots = spec.capacity.slots;
  const int slot_rows = slots * config.canvas_length;
  const int sharded_rows = spec.device.ranks_here > 0 ? rows : 0;
  const int image_rows = config.vision ? spec.capacity.prompt_rows : 0;
  const std::size_t canvas_bytes = slots * CanvasSlots{.length = config.canvas_length}.slot_bytes();
  const auto input = [&](int width) {
    return InputBuffer{allocator.zeros<Bf16>(area(rows, width)), allocator.zeros<float>(rows)};
  };
  const std::size_t qkv_values = area(rows, qkv_width(config, spec.shard));
  const std::size_t result_values = area(rows * config.top_k, hidden);
  const std::size_t tower_bytes = area(sizes.vision.patches, 3 * sizes.vision.heads * kPatchHeadSize) * sizeof(float);
  const Buffer<Bf16> overlaid = allocator.zeros<Bf16>(std::max(qkv_values + result_values, tower_bytes / sizeof(Bf16)));
  return {
      .rope_frequencies = {allocator.constant(frequencies_of(config.sliding)),
                           allocator.constant(frequencies_of(config.global))},
      .unit_choices = allocator.constant(std::vector(sharded_rows, Choice{.expert = 0, .weight = 1})),
      .canvases = allocator.zeros<std::byte>(canvas_bytes),
      .soft_state = allocator.zeros<float>(area(slot_rows, hidden)),
      .batch = allocator.zeros<std::byte>(spec.batch_bytes()),
      .soft_tokens = allocator.zeros<float>(area(image_rows, hidden)),
      .conditioning = allocator.zeros<float>(area(sizes.canvas_rows, hidden)),
      .residual = allocator.zeros<float>(area(rows, hidden)),
      .normed = input(hidden),
      .qkv = overlaid,
      .attended = input(sizes.attention_width),
      .branch = allocator.zeros<Bf16>(area(rows, hidden)),
      .router_in = allocator.zeros<Bf16>(area(rows, hidden)),
      .choices = allocator.zeros<Choice>(area(rows, config.top_k)),
      .listed_rows = allocator.zeros<int>(area(config.experts, rows)),
      .listed_choices = allocator.zeros<int>(area(config.experts, rows)),
      .experts_in = input(hidden),
      .experts_out = overlaid ? Buffer<Bf16>(overlaid, overlaid.get() + qkv_values) : nullptr,
      .mixture = allocator.zeros<Bf16>(area(sharded_rows, hidden)),
      .expert_loads = allocator.zeros<int>(area(config.layers(), config.experts)),
      .ranked = allocator.zeros<RankedToken>(area(slot_rows, kMaxAlternatives)),
      .next_logits = allocator.zeros<float>(area(slots, config.vocabulary)),
      .host_canvases = allocator.on_host<std::byte>(canvas_bytes),
      .host_next_logits = allocator.on_host<float>(area(slots, config.vocabulary)),
  };
}

VisionBuffers vision_buffers(const BufferSpec& spec, const TextBuffers& text, BufferAllocator& allocator) {
  if (!spec.config.vision) return {};
  const VisionConfig& config = *spec.config.vision;
  const int rows = spec.sizes().vision.patches;
  const int tokens = rows / (config.pool_side * config.pool_side);
  const int attention_width = config.heads * kPatchHeadSize;
  return {
      .rope_frequencies = allocator.constant(rope_frequencies(config.rope_theta, PatchTurn::kPairs, PatchTurn::kPairs)),
      .ones = allocator.constant(std::vector<float>(config.hidden, 1)),
      .grid = allocator.zeros<PatchGrid>(1),
      .pixels = allocator.zeros<std::uint8_t>(area(rows, kPatchValues)),
      .patches = allocator.zeros<Bf16>(area(rows, kPatchValues)),
      .residual = allocator.zeros<float>(area(rows, config.hidden)),
      .normed = allocator.zeros<Bf16>(area(rows, config.hidden)),
      .qkv = std::reinterpret_pointer_cast<float>(text.qkv),
      .attended = allocator.zeros<Bf16>(area(rows, attention_width)),
      .branch = allocator.zeros<Bf16>(area(rows, config.hidden)),
      .pooled = allocator.zeros<float>(area(tokens, config.hidden)),
      .soft_tokens = allocator.zeros<float>(area(tokens, spec.config.hidden)),
  };
}

std::size_t buffer_bytes(const BufferSpec& spec) {
  BufferAllocator counter;
  vision_buffers(spec, text_buffers(spec, counter), counter);
  return counter.device_bytes() + (spec.device.can_offload() ? 0 : counter.host_bytes());
}

}  // namespace fresco
