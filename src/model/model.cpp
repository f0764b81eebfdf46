// In the formulas here, `norm(x)` is RMSNorm without a weight, and a named norm also multiplies by its weight.
// `mlp(x)` is `down(gelu_tanh(gate x) * up x)`, and `E` is the embedding table. On a row with a LoRA adapter, a
// projection `W x` is `W x + B A x`, with the decoder's factors on a canvas and the encoder's elsewhere.
#include "model/model.h"

#include <cmath>
#include <stdexcept>

namespace fresco {
namespace {

/// False for a pure prefill.
bool has_logits(const BatchShape& shape) { return shape.canvas_rows + shape.token_rows > 0; }

}  // namespace

Model::Model(Backend& backend, Config config, Weights weights, const Capacity& capacity, bool sparse_conditioning)
    : backend_(backend),
      config_(std::move(config)),
      weights_(std::move(weights)),
      sparse_conditioning_(sparse_conditioning),
      sharded_(backend.traits().ranks_here > 0),
      row_granule_(backend.traits().row_granule),
      first_rows_(capacity.slots) {
  const BufferSpec spec{config_, capacity, weights_.shard, backend.traits()};
  max_rows_ = spec.sizes().rows;
  max_batch_bytes_ = spec.batch_bytes();
  BufferAllocator allocator(&backend);
  caches_ = kv_cache(config_, capacity.pages, weights_.shard, allocator);
  buffers_ = text_buffers(spec, allocator);
  if (config_.vision) {
    tower_.emplace(backend, *config_.vision, std::move(weights_.vision), vision_buffers(spec, buffers_, allocator));
  }
}

// The wiring. Each norm is fused into the residual add before it, so each part ends by computing the next part's first
// norm, and leaves the result in `normed`.

void Model::wire(const BatchView& batch) {
  backend_.clear({buffers_.expert_loads.get(), area(config_.layers(), config_.experts)});
  wire_embedding(batch);
  for (int layer = 0; layer < config_.layers(); ++layer) wire_layer(batch, layer);
  wire_head(batch);
}

// x = E[token] * sqrt(hidden), or an image's soft token
// x = norm(x + self_conditioning.mlp(self_conditioning.pre_norm(s)))      on canvas rows only
//
// `s` is what the head left at the canvas's last step, and zero at its first.
void Model::wire_embedding(const BatchView& batch) {
  float* x = buffers_.residual.get();
  float* s = buffers_.conditioning.get();
  backend_.embed({.batch = batch,
                  .slots = slots(),
                  .table = weights_.embed_tokens.view,
                  .scale = sqrt_hidden(),
                  .soft_state = buffers_.soft_state.get(),
                  .soft_tokens = buffers_.soft_tokens.get(),
                  .out = x,
                  .soft_out = s});
  if (const int rows = batch.shape.canvas_rows; rows > 0) {
    const auto& [pre_norm, mlp] = weights_.self_conditioning;
    const GemmInput mlp_in = buffers_.normed.of(mlp.gate_up.view);
    backend_.add_rms_norm(sized(rows, {.residual = s, .outputs = {{{pre_norm.get(), mlp_in}}}}));
    const MlpDeltas& deltas = weights_.deltas.self_conditioning;
    backend_.gated_mlp(
        {rows, mlp_in, mlp.view(), buffers_.branch.get(), deltas.gate_up.of(batch), deltas.down.of(batch)});
    backend_.add_rms_norm(sized(rows, {.residual = x, .branch = {buffers_.branch.get()}, .renormalise = true}));
  }
  add_rms_norm_into_layer(0, batch.shape.rows, {.residual = x});
}

// 1. h = input_layernorm(x)
// 2. q = rope(q_norm(q_proj h));  k = rope(k_norm(k_proj h));  v = norm(v_proj h)      for each head
// 3. x = x + post_attention_layernorm(o_proj(softmax(q·k) v))
// 4. p = softmax(router.proj(norm(x) * router.scale / sqrt(hidden)))
//    w = the top k of p, divided by their sum, times router.per_expert_scale
// 5. dense  = post_feedforward_layernorm_1(mlp(pre_feedforward_layernorm(x)))
//    sparse = post_feedforward_layernorm_2(sum of w[e] * mlp_e(pre_feedforward_layernorm_2(x)))
// 6. x = (x + post_feedforward_layernorm(dense + sparse)) * layer_scalar
void Model::wire_layer(const BatchView& batch, int layer) {
  const LayerWeights& weights = weights_.layers[layer];
  const LayerDeltas& deltas = weights_.deltas.layers[layer];
  const int rows = batch.shape.rows;
  float* x = buffers_.residual.get();
  Bf16* branch = buffers_.branch.get();

  // Line 2, and the softmax of line 3. The part before has done line 1.
  const WeightView& qkv_proj = weights.self_attn.qkv_proj.view;
  const WeightView& o_proj = weights.self_attn.o_proj.view;
  const GemmInput attended = buffers_.attended.of(o_proj);
  backend_.linear({.name = "attention.qkv",
                   .rows = rows,
                   .in = buffers_.normed.of(qkv_proj),
                   .weight = qkv_proj,
                   .out = buffers_.qkv.get(),
                   .lora = deltas.qkv_proj.of(batch)});
  attend(batch, layer, attended);
  // A pure prefill needs only the keys and values of the last layer.
  if (layer + 1 == config_.layers() && !has_logits(batch.shape)) return;

  // The rest of line 3, line 4, and the first norms of line 5.
  backend_.linear({.name = "attention.out",
                   .rows = rows,
                   .in = attended,
                   .weight = o_proj,
                   .out = branch,
                   .lora = deltas.o_proj.of(batch)});
  if (sharded_) backend_.all_reduce({rows, config_.hidden, branch});
  const GemmInput mlp_in = buffers_.normed.of(weights.mlp.gate_up.view);
  const GemmInput experts_in = buffers_.experts_in.of(weights.experts.gate_up.view);
  const AddRmsNorm norms{.residual = x,
                         .branch = {branch, weights.post_attention_layernorm.get()},
                         .outputs = {{{weights.pre_feedforward_layernorm.get(), mlp_in},
                                      {weights.pre_feedforward_layernorm_2.get(), experts_in},
                                      {weights.router.scale.get(), {buffers_.router_in.get()}}}}};
  backend_.route({.batch = batch,
                  .norm = sized(rows, norms),
                  .router = weights.router.proj.view,
                  .score_scale = 1 / sqrt_hidden(),
                  .expert_scales = weights.router.per_expert_scale.get(),
                  .routing = routing_of(layer),
                  .pinned = pinned_choices_.get()});

  // The rest of line 5, line 6, and line 1 of the next layer.
  auto [dense, sparse] = run_mlp_and_experts(batch, layer, mlp_in, experts_in);
  dense.norm_weight = weights.post_feedforward_layernorm_1.get();
  sparse.norm_weight = weights.post_feedforward_layernorm_2.get();
  const AddRmsNorm sum{.residual = x,
                       .branch = dense,
                       .mixture = sparse,
                       .update_norm = weights.post_feedforward_layernorm.get(),
                       .canvas_rows = batch.shape.canvas_rows,
                       .canvas_scale = weights.decoder_layer_scalar,
                       .prompt_scale = weights.encoder_layer_scalar};
  add_rms_norm_into_layer(layer + 1, rows, sum);
}

// logits = softcap * tanh(decoder.norm(x) Eᵀ / softcap)
// s      = softmax(logits / temperature) E * sqrt(hidden)      the next step's self-conditioning
//
// Canvas rows are then sampled, and accepted or given new noise. Token rows stop before the softcap, since the host
// samples them.
void Model::wire_head(const BatchView& batch) {
  const BatchShape& shape = batch.shape;
  if (shape.canvas_rows > 0) {
    backend_.head({.batch = batch,
                   .slots = slots(),
                   .in = buffers_.normed.values.get(),
                   .table = weights_.embed_tokens.view,
                   .softcap = config_.softcap,
                   .soft_scale = sqrt_hidden(),
                   .soft_state = buffers_.soft_state.get(),
                   .ranked = buffers_.ranked.get(),
                   .sparse = sparse_conditioning_});
    backend_.accept({batch, slots(), config_.vocabulary});
  }
  if (shape.token_rows > 0) {
    backend_.linear({.name = "head.next",
                     .rows = shape.token_rows,
                     .in = {buffers_.normed.values.get() + area(shape.canvas_rows, config_.hidden)},
                     .weight = weights_.embed_tokens.view,
                     .float_out = buffers_.next_logits.get()});
  }
}

// The wiring's helpers.

AddRmsNorm Model::sized(int rows, AddRmsNorm op) const {
  op.rows = rows;
  op.width = config_.hidden;
  op.epsilon = config_.epsilon;
  return op;
}

/// Runs `op` with the input of `layer` as its output. Past the last layer, that is the input of the head.
void Model::add_rms_norm_into_layer(int layer, int rows, AddRmsNorm op) {
  if (layer < config_.layers()) {
    const LayerWeights& next = weights_.layers[layer];
    op.outputs[0] = {next.input_layernorm.get(), buffers_.normed.of(next.self_attn.qkv_proj.view)};
  } else {
    op.outputs[0] = {weights_.norm.get(), buffers_.normed.of(weights_.embed_tokens.view)};
  }
  backend_.add_rms_norm(sized(rows, op));
}

/// Attention for this rank's heads, from `qkv` to `out`.
void Model::attend(const BatchView& batch, int layer, const GemmInput& out) {
  const AttentionWeights& weights = weights_.layers[layer].self_attn;
  const AttentionConfig& attention = config_.attention(layer);
  const Pool pool = pool_of(config_, layer);
  backend_.attention({.batch = batch,
                      .heads = weights_.shard.of(config_.heads).count,
                      .kv_heads = weights_.shard.kv_heads(attention).count,
                      .head_size = attention.head_size,
                      .has_values = pool == kSlidingPool,  // a global layer has no v_proj
                      .qkv = buffers_.qkv.get(),
                      .query_norm = weights.q_norm.get(),
                      .key_norm = weights.k_norm.get(),
                      .frequencies = buffers_.rope_frequencies[pool].get(),
                      .epsilon = config_.epsilon,
                      .window = pool == kSlidingPool ? config_.window : 0,
                      .keys = caches_[layer].keys.get(),
                      .values = caches_[layer].values.get(),
                      .out = out});
}

Routing Model::routing_of(int layer) const {
  return {.top_k = config_.top_k,
          .choices = buffers_.choices.get(),
          .loads = buffers_.expert_loads.get() + area(layer, config_.experts),
          .listed_rows = buffers_.listed_rows.get(),
          .listed_choices = buffers_.listed_choices.get()};
}

/// Runs the dense MLP and the chosen experts, and sums each over the ranks.
Model::FeedForwardResults Model::run_mlp_and_experts(const BatchView& batch, int layer, const GemmInput& mlp_in,
                                                     const GemmInput& experts_in) {
  const LayerWeights& weights = weights_.layers[layer];
  const MlpDeltas& deltas = weights_.deltas.layers[layer].mlp;
  const int rows = batch.shape.rows;
  const Slice own = weights_.shard.of(config_.experts);
  Bf16* dense = buffers_.branch.get();
  const Experts op{.in = experts_in,
                   .routing = routing_of(layer),
                   .experts = own.count,
                   .weights = weights.experts.view(),
                   .out = buffers_.experts_out.get(),
                   .shared = {rows, mlp_in, weights.mlp.view(), dense, deltas.gate_up.of(batch), deltas.down.of(batch)},
                   .first_expert = own.first};
  backend_.experts(op);
  if (!sharded_) return {{dense}, {op.out, op.routing.choices, op.routing.top_k}};

  // The all-reduce applies the routing weights. Each row is then left with one result, of weight 1.
  backend_.all_reduce({rows, config_.hidden, dense, &op, buffers_.mixture.get()});
  return {{dense}, {buffers_.mixture.get(), buffers_.unit_choices.get(), 1}};
}

float Model::sqrt_hidden() const { return std::sqrt(static_cast<float>(config_.hidden)); }

// Running a pass, and reading its results.

void Model::forward(const Batch& batch, std::vector<KernelTime>* times) {
  const Batch::Packed packed = batch.pack(row_granule_);
  if (packed.shape.rows > max_rows_ || packed.bytes.size() > max_batch_bytes_) {
    throw std::logic_error("the batch exceeds the model's capacity");
  }
  backend_.write(buffers_.batch.get(), packed.bytes);
  const BatchView on_host = packed.view(packed.bytes.data());
  auto picture = batch.pictures().begin();
  for (const Segment& segment : std::span(on_host.segments, packed.shape.segments)) {
    if (segment.kind == SegmentKind::canvas) first_rows_[segment.slot] = segment.first_row;
    if (segment.kind != SegmentKind::image) continue;
    start_encoding(**picture, segment.first_soft_token, nullptr);
    ++picture;
  }
  backend_.run_or_profile(packed.shape, [&] { wire(packed.view(buffers_.batch.get())); }, times);
  read_results(packed.shape);
}

void Model::read_results(const BatchShape& shape) {
  if (shape.token_rows > 0) {
    const std::span logits(buffers_.host_next_logits.get(), area(shape.token_rows, config_.vocabulary));
    backend_.read(buffers_.next_logits.get(), std::as_writable_bytes(logits));
  }
  // A pure prefill has no results. It reads the canvases all the same, since a read is what waits for the pass.
  if (shape.canvas_rows > 0 || !has_logits(shape)) {
    const std::span canvases(buffers_.host_canvases.get(), first_rows_.size() * slots().slot_bytes());
    backend_.read(buffers_.canvases.get(), canvases);
  }
}

void Model::encode_image(const Picture& picture, std::vector<KernelTime>* times) {
  start_encoding(picture, 0, times);
  backend_.copy_out(buffers_.soft_tokens.get(), 1);  // waits
}

void Model::start_encoding(const Picture& picture, int first_soft_token, std::vector<KernelTime>* times) {
  if (!tower_) throw std::logic_error("the model has no vision tower");
  tower_->encode(picture, buffers_.soft_tokens.get() + area(first_soft_token, config_.hidden), times);
}

CanvasResult Model::result(const Segment& canvas) {
  const CanvasSlots on_host{buffers_.host_canvases.get(), config_.canvas_length};
  return {on_host.status(canvas.slot), {on_host.rows(canvas.slot), static_cast<std::size_t>(canvas.length)}};
}

std::span<const float> Model::next_logits(int index) const {
  const float* row = buffers_.host_next_logits.get() + area(index, config_.vocabulary);
  return {row, static_cast<std::size_t>(config_.vocabulary)};
}

std::vector<RankedToken> Model::ranked_tokens(const Segment& canvas) {
  const RankedToken* first = buffers_.ranked.get() + area(canvas.slot * config_.canvas_length, kMaxAlternatives);
  return backend_.copy_out(first, area(canvas.length, kMaxAlternatives));
}

std::vector<float> Model::logits_at(const Segment& canvas, int row, std::span<const Token> tokens) {
  const int hidden = config_.hidden;
  const int batch_row = first_rows_[canvas.slot] + row;
  const std::vector<Bf16> state = backend_.copy_out(buffers_.normed.values.get() + area(batch_row, hidden), hidden);
  std::vector<float> logits;
  for (const Token token : tokens) {
    const std::vector<Bf16> embedding = backend_.copy_out(weights_.embed_tokens.view.row(token), hidden);
    float sum = 0;
    for (int i = 0; i < hidden; ++i) sum += to_float(state[i]) * to_float(embedding[i]);
    logits.push_back(config_.softcap * std::tanh(sum / config_.softcap));
  }
  return logits;
}

std::vector<int> Model::expert_loads() {
  return backend_.copy_out(buffers_.expert_loads.get(), area(config_.layers(), config_.experts));
}

void Model::pin_routing(const std::vector<Choice>& choices) {
  if (!pinned_choices_) pinned_choices_ = backend_.allocate<Choice>(area(max_rows_, config_.top_k));
  backend_.write(pinned_choices_.get(), std::as_bytes(std::span(choices)));
}

}  // namespace fresco
