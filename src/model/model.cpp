#include "model/model.h"

#include <algorithm>
#include <cmath>
#include <stdexcept>

#include "model/rope.h"

namespace fresco {
namespace {

Pool pool_of(const Config& config, int layer) { return config.layer_is_global[layer] ? kGlobalPool : kSlidingPool; }

std::size_t page_elements(const AttentionConfig& attention, const Shard& shard) {
  return area(shard.kv_heads(attention).count * kPageTokens, attention.head_size);
}

std::vector<float> frequencies_of(const AttentionConfig& attention) {
  return rope_frequencies(attention.rope_theta, attention.head_size / 2, attention.rotated_pairs);
}

}  // namespace

Model::Model(Backend& backend, Config config, Weights weights, const Capacity& capacity, bool sparse_conditioning)
    : backend_(backend),
      config_(std::move(config)),
      weights_(std::move(weights)),
      sparse_conditioning_(sparse_conditioning),
      sharded_(backend.traits().ranks_here > 0),
      row_granule_(backend.traits().row_granule),
      max_rows_(round_up(capacity.prompt_rows + capacity.slots, row_granule_) +
                round_up(capacity.slots * config_.canvas_length, row_granule_)),
      frequencies_{backend.copy_in(frequencies_of(config_.sliding)), backend.copy_in(frequencies_of(config_.global))},
      max_batch_bytes_(Batch::packed_bytes({.rows = max_rows_, .segments = max_rows_},
                                           2 * (capacity.pages[kSlidingPool] + capacity.pages[kGlobalPool]))) {
  int qkv_width = 0;
  int attended_width = 0;
  for (int layer = 0; layer < config_.layers(); ++layer) {
    const std::size_t elements =
        capacity.pages[pool_of(config_, layer)] * page_elements(config_.attention(layer), weights_.shard);
    caches_.push_back({backend.allocate<Bf16>(elements), backend.allocate<Bf16>(elements)});
    qkv_width = std::max(qkv_width, weights_.layers[layer].qkv.view.rows);
    attended_width = std::max(attended_width, weights_.layers[layer].out.view.columns);
  }
  first_rows_.resize(capacity.slots);
  canvases_ = backend.allocate<std::byte>(capacity.slots * slots().slot_bytes());
  host_canvases_ = backend.allocate_on_host<std::byte>(capacity.slots * slots().slot_bytes());
  soft_state_ = backend.allocate<float>(area(capacity.slots * config_.canvas_length, config_.hidden));

  const std::size_t stream = area(max_rows_, config_.hidden);
  batch_ = backend.allocate<std::byte>(max_batch_bytes_);
  residual_ = backend.allocate<float>(stream);
  normed_ = backend.allocate<Bf16>(stream);
  router_in_ = backend.allocate<Bf16>(stream);
  experts_in_ = backend.allocate<Bf16>(stream);
  qkv_ = backend.allocate<float>(area(max_rows_, qkv_width));
  attended_ = backend.allocate<Bf16>(area(max_rows_, attended_width));
  fp8_codes_ = backend.allocate<std::uint8_t>(area(max_rows_, std::max(attended_width, config_.hidden)));
  fp8_scales_ = backend.allocate<float>(max_rows_);
  dense_ = backend.allocate<float>(stream);
  soft_ = backend.allocate<float>(area(round_up(capacity.slots * config_.canvas_length, row_granule_), config_.hidden));
  expert_results_ = backend.allocate<Bf16>(stream * config_.top_k);
  choices_ = backend.allocate<Choice>(area(max_rows_, config_.top_k));
  loads_ = backend.allocate<int>(area(config_.layers(), config_.experts));
  ranked_ = backend.allocate<RankedToken>(area(capacity.slots * config_.canvas_length, kMaxAlternatives));
  next_logits_ = backend.allocate<float>(area(capacity.slots, config_.vocabulary));
  host_next_logits_ = backend.allocate_on_host<float>(area(capacity.slots, config_.vocabulary));
  if (sharded_) {
    mixture_ = backend.allocate<Bf16>(stream);
    whole_choices_ = backend.copy_in(std::vector(max_rows_, Choice{0, 1}));
  }
  if (config_.vision) {
    tower_.emplace(backend, *config_.vision, std::move(weights_.vision));
    soft_tokens_ = backend.allocate<float>(area(capacity.prompt_rows, config_.hidden));
  }
}

std::size_t Model::page_bytes(const Config& config, Pool pool, const Shard& shard) {
  std::size_t bytes = 0;
  for (int layer = 0; layer < config.layers(); ++layer) {
    if (pool_of(config, layer) == pool) bytes += 2 * page_elements(config.attention(layer), shard) * sizeof(Bf16);
  }
  return bytes;
}

std::size_t Model::activation_bytes(const Config& config, const Capacity& capacity) {
  const int head_size = std::max(config.sliding.head_size, config.global.head_size);
  const int kv_width = std::max(2 * config.sliding.kv_heads * config.sliding.head_size,
                                config.global.kv_heads * config.global.head_size);
  const int row_bytes = (18 + 2 * config.top_k) * config.hidden + 7 * config.heads * head_size + 4 * kv_width;
  const int canvas_rows = capacity.slots * config.canvas_length;
  return area(capacity.prompt_rows + canvas_rows, row_bytes) +
         (area(canvas_rows, 2 * config.hidden) + area(capacity.slots, config.vocabulary)) * sizeof(float) +
         (config.vision ? VisionTower::activation_bytes(*config.vision) : 0);
}

void Model::forward(const Batch& batch, std::vector<KernelTime>* times) {
  const Batch::Packed packed = batch.pack(row_granule_);
  if (packed.shape.rows > max_rows_ || packed.bytes.size() > max_batch_bytes_) {
    throw std::logic_error("the batch exceeds the model's capacity");
  }
  backend_.write(batch_.get(), packed.bytes);
  auto picture = batch.pictures().begin();
  for (const Segment& segment : std::span(packed.view(packed.bytes.data()).segments, packed.shape.segments)) {
    if (segment.kind == SegmentKind::canvas) first_rows_[segment.slot] = segment.first_row;
    if (segment.kind == SegmentKind::image) start_seeing(**picture++, segment.first_soft_token, nullptr);
  }
  backend_.run_or_profile(packed.shape, [&] { wire(packed.view(batch_.get())); }, times);
  if (const std::span logits(host_next_logits_.get(), area(packed.shape.token_rows, config_.vocabulary));
      !logits.empty())
    backend_.read(next_logits_.get(), std::as_writable_bytes(logits));
  if (packed.shape.token_rows == 0 || packed.shape.canvas_rows > 0)
    backend_.read(canvases_.get(), {host_canvases_.get(), first_rows_.size() * slots().slot_bytes()});
}

std::span<const float> Model::next_logits(int index) const {
  return {host_next_logits_.get() + area(index, config_.vocabulary), static_cast<std::size_t>(config_.vocabulary)};
}

void Model::encode_image(const Picture& picture, std::vector<KernelTime>* times) {
  start_seeing(picture, 0, times);
  backend_.copy_out(soft_tokens_.get(), 1);
}

void Model::start_seeing(const Picture& picture, int first_soft_token, std::vector<KernelTime>* times) {
  if (!tower_) throw std::logic_error("the model has no vision tower");
  tower_->encode(picture, soft_tokens_.get() + area(first_soft_token, config_.hidden), times);
}

CanvasResult Model::result(const Segment& canvas) {
  const CanvasSlots copy{host_canvases_.get(), config_.canvas_length};
  return {copy.status(canvas.slot), {copy.rows(canvas.slot), static_cast<std::size_t>(canvas.length)}};
}

std::vector<RankedToken> Model::ranked_tokens(const Segment& canvas) {
  return backend_.copy_out(ranked_.get() + area(canvas.slot * config_.canvas_length, kMaxAlternatives),
                           area(canvas.length, kMaxAlternatives));
}

std::vector<float> Model::logits_at(const Segment& canvas, int row, std::span<const Token> tokens) {
  const int hidden = config_.hidden;
  const std::vector<Bf16> state =
      backend_.copy_out(normed_.get() + area(first_rows_[canvas.slot] + row, hidden), hidden);
  std::vector<float> logits;
  for (const Token token : tokens) {
    const std::vector<Bf16> embedding = backend_.copy_out(weights_.embedding.view.row(token), hidden);
    float sum = 0;
    for (int i = 0; i < hidden; ++i) sum += to_float(state[i]) * to_float(embedding[i]);
    logits.push_back(config_.softcap * std::tanh(sum / config_.softcap));
  }
  return logits;
}

void Model::pin_routing(const std::vector<Choice>& choices) { pinned_choices_ = backend_.copy_in(choices); }

std::vector<int> Model::expert_loads() {
  return backend_.copy_out(loads_.get(), area(config_.layers(), config_.experts));
}

// Each part ends by leaving the next one's input in `normed_`.
void Model::wire(const BatchView& batch) {
  wire_input(batch);
  for (int layer = 0; layer < config_.layers(); ++layer) {
    wire_attention(batch, layer);
    // Of a prompt's last layer, only the keys and values are ever read.
    if (layer + 1 < config_.layers() || batch.shape.canvas_rows + batch.shape.token_rows > 0)
      wire_feed_forward(batch, layer);
  }
  if (batch.shape.canvas_rows > 0) wire_output(batch);
  if (batch.shape.token_rows > 0) {
    backend_.linear({"head.next", batch.shape.token_rows, normed_.get() + area(batch.shape.canvas_rows, config_.hidden),
                     weights_.embedding.view, next_logits_.get()});
  }
}

void Model::wire_input(const BatchView& batch) {
  float* soft = soft_.get();
  backend_.embed({.batch = batch,
                  .slots = slots(),
                  .table = weights_.embedding.view,
                  .scale = embedding_scale(),
                  .soft_state = soft_state_.get(),
                  .soft_tokens = soft_tokens_.get(),
                  .out = residual_.get(),
                  .soft_out = soft});
  if (const int rows = batch.shape.canvas_rows; rows > 0) {
    add_rms_norm(rows, {.residual = soft, .outputs = {{{weights_.conditioning_norm.get(), normed_.get()}}}});
    backend_.gated_mlp({rows, normed_.get(), weights_.conditioning.view(), dense_.get()});
    add_rms_norm(rows, {.residual = residual_.get(), .branch = {dense_.get()}, .renormalise = true});
  }
  add_rms_norm(batch.shape.rows, {.residual = residual_.get(),
                                  .outputs = {{{weights_.layers.front().input_norm.get(), normed_.get()}}},
                                  .fp8_out = input_of(weights_.layers.front().qkv)});
}

void Model::wire_attention(const BatchView& batch, int layer) {
  const LayerWeights& weights = weights_.layers[layer];
  const Pool pool = pool_of(config_, layer);
  const int rows = batch.shape.rows;
  backend_.linear({"attention.qkv", rows, normed_.get(), weights.qkv.view, qkv_.get(), input_of(weights.qkv)});
  backend_.attention({.batch = batch,
                      .heads = weights_.shard.of(config_.heads).count,
                      .kv_heads = weights_.shard.kv_heads(config_.attention(layer)).count,
                      .head_size = config_.attention(layer).head_size,
                      .has_values = pool == kSlidingPool,
                      .qkv = qkv_.get(),
                      .query_norm = weights.query_norm.get(),
                      .key_norm = weights.key_norm.get(),
                      .frequencies = frequencies_[pool].get(),
                      .epsilon = config_.epsilon,
                      .window = pool == kSlidingPool ? config_.window : 0,
                      .keys = caches_[layer].keys.get(),
                      .values = caches_[layer].values.get(),
                      .out = attended_.get(),
                      .fp8_out = input_of(weights.out)});
  // Each rank's rows have scales of their own, so those cannot wait until after the sum.
  backend_.linear(
      {"attention.out", rows, attended_.get(), weights.out.view, dense_.get(), input_of(weights.out), !sharded_});
  AddRmsNorm::Branch branch{dense_.get(), weights.attention_out_norm.get(), input_of(weights.out).scales,
                            weights.out.view.fp8_scales};
  if (sharded_) {
    backend_.all_reduce({rows, config_.hidden, dense_.get()});
    branch.row_scales = branch.channel_scales = nullptr;
  }
  add_rms_norm(rows, {.residual = residual_.get(),
                      .branch = branch,
                      .outputs = {{{weights.mlp_in_norm.get(), normed_.get()},
                                   {weights.router_norm.get(), router_in_.get()},
                                   {weights.experts_in_norm.get(), experts_in_.get()}}}});
}

void Model::wire_feed_forward(const BatchView& batch, int layer) {
  const LayerWeights& weights = weights_.layers[layer];
  const int rows = batch.shape.rows;
  const Choice* choices = (pinned_choices_ ? pinned_choices_ : choices_).get();
  backend_.route({.rows = rows,
                  .in = router_in_.get(),
                  .router = weights.router.view,
                  .score_scale = 1 / embedding_scale(),
                  .expert_scales = weights.expert_scales.get(),
                  .top_k = config_.top_k,
                  .choices = choices_.get()});
  const Slice own = weights_.shard.of(config_.experts);
  const Experts experts{.batch = batch,
                        .in = experts_in_.get(),
                        .choices = choices,
                        .top_k = config_.top_k,
                        .experts = own.count,
                        .weights = weights.experts.view(),
                        .out = expert_results_.get(),
                        .loads = loads_.get() + area(layer, config_.experts) + own.first,
                        .shared = {rows, normed_.get(), weights.mlp.view(), dense_.get()},
                        .first_expert = own.first};
  backend_.experts(experts);
  AddRmsNorm::Mixture mixture{expert_results_.get(), choices, config_.top_k, weights.experts_out_norm.get()};
  if (sharded_) {
    backend_.all_reduce({rows, config_.hidden, dense_.get(), &experts, mixture_.get()});
    mixture = {mixture_.get(), whole_choices_.get(), 1, mixture.norm_weight};
  }
  const bool last = layer + 1 == config_.layers();
  const Gain& next_norm = last ? weights_.final_norm : weights_.layers[layer + 1].input_norm;
  const Weight& next_weight = last ? Weight{} : weights_.layers[layer + 1].qkv;
  add_rms_norm(rows, {.residual = residual_.get(),
                      .branch = {dense_.get(), weights.mlp_out_norm.get()},
                      .mixture = mixture,
                      .update_norm = weights.feed_forward_norm.get(),
                      .canvas_rows = batch.shape.canvas_rows,
                      .canvas_scale = weights.canvas_scale,
                      .prompt_scale = weights.prompt_scale,
                      .outputs = {{{next_norm.get(), normed_.get()}}},
                      .fp8_out = input_of(next_weight)});
}

void Model::wire_output(const BatchView& batch) {
  backend_.head({.batch = batch,
                 .slots = slots(),
                 .in = normed_.get(),
                 .table = weights_.embedding.view,
                 .softcap = config_.softcap,
                 .soft_scale = embedding_scale(),
                 .soft_state = soft_state_.get(),
                 .ranked = ranked_.get(),
                 .sparse = sparse_conditioning_});
  backend_.accept({batch, slots(), config_.vocabulary});
}

void Model::add_rms_norm(int rows, AddRmsNorm op) {
  op.rows = rows;
  op.width = config_.hidden;
  op.epsilon = config_.epsilon;
  backend_.add_rms_norm(op);
}

Fp8Rows Model::input_of(const Weight& weight) const {
  return weight.view.fp8_scales != nullptr ? Fp8Rows{fp8_codes_.get(), fp8_scales_.get()} : Fp8Rows{};
}

float Model::embedding_scale() const { return std::sqrt(static_cast<float>(config_.hidden)); }

}  // namespace fresco
