// Times single operations at the real model's sizes, so that one run on a card compares many shapes and encodings.
//
//   bench_kernels [REGEX [DEVICE [CUDA_KERNELS]]]
//
// It runs the cases whose names the regular expression finds. A case is one graph that repeats its operation, so the
// time includes the gap between two launches, as in a step. Small matrices take turns, so that none stays in L2.
#include <fmt/format.h>

#include <numeric>
#include <random>
#include <regex>

#include "backend/rules.h"
#include "base/statistics.h"
#include "base/stopwatch.h"
#include "benchmark/workload.h"
#include "checkpoint/synthetic.h"
#include "runtime/devices.h"

namespace fresco {
namespace {

using Use = WeightRole::Use;

constexpr int kRepeats = 12;
constexpr int kRounds = 7;
constexpr int kMostRows = 4096;
constexpr std::array kRowCounts{1, 256, 512, 2048, kMostRows};
constexpr auto kEncodings = std::to_array<std::pair<const char*, Encoding>>({{"bf16", kBf16},
                                                                             {"fp8", kFp8},
                                                                             {"int8", affine(8)},
                                                                             {"int4", affine(4)},
                                                                             {"int4g32", affine(4, 32)},
                                                                             {"int5g32", affine(5, 32)},
                                                                             {"q6_k", centred(6)},
                                                                             {"q3_k", centred(3)},
                                                                             {"iq4", kIq4},
                                                                             {"nvfp4", kNvfp4}});

/// The least that a case must do.
struct Cost {
  double operations;
  double bytes;
};

class Bench {
 public:
  Bench(const std::string& wanted, const EngineOptions& options)
      : wanted_(wanted), backend_(std::move(open_backends(options).front())) {}

  void run() {
    fmt::print("{:<36}{:>10}{:>10}{:>8}\n", "case", "µs", "TFLOP/s", "TB/s");
    for (const auto& [name, encoding] : kEncodings) {
      time_linear(fmt::format("qkv {}", name), 8192, config_.hidden, encoding);
      time_linear(fmt::format("out {}", name), config_.hidden, 4096, encoding);
      time_experts(fmt::format("experts {}", name), encoding);
    }
    time_norms();
    for (const bool global : {false, true}) {
      time_attention(global, SegmentKind::token, 1, 1, 4096);
      time_attention(global, SegmentKind::canvas, 1, 256, 4096);
      time_attention(global, SegmentKind::canvas, 1, 256, 32768);
      time_attention(global, SegmentKind::canvas, 16, 256, 1024);
      time_attention(global, SegmentKind::canvas, 32, 32, 1024);
      time_attention(global, SegmentKind::prompt, 1, 2048, 2048);
    }
    time_head();
  }

 private:
  [[nodiscard]] bool wants(const std::string& name) const { return std::regex_search(name, wanted_); }

  [[nodiscard]] bool wants_any_rows(const std::string& name) const {
    return std::ranges::any_of(kRowCounts, [&](int rows) { return wants(fmt::format("{} {}", name, rows)); });
  }

  /// Calls `operation(repeat)` several times in one graph, and prints the time of one call.
  void time(const std::string& name, Cost cost, const std::function<void(int)>& operation) {
    if (!wants(name)) return;
    const BatchShape shape{.rows = ++cases_};
    std::vector<double> times;
    for (int round = 0; round < kRounds; ++round) {
      const Stopwatch watch;
      backend_->run(shape, [&] {
        for (int repeat = 0; repeat < kRepeats; ++repeat) operation(repeat);
      });
      backend_->copy_out(norm_weight_, 1);  // waits
      times.push_back(watch.milliseconds() * 1e3 / kRepeats);
    }
    const double microseconds = median(times);
    fmt::print("{:<36}{:>10.1f}{:>10.0f}{:>8.2f}\n", name, microseconds, cost.operations / microseconds / 1e6,
               cost.bytes / microseconds / 1e6);
  }

  template <class T>
  T* keep(const Buffer<T>& buffer) {
    buffers_.push_back(buffer);
    return buffer.get();
  }

  template <class T>
  T* zeros(std::size_t count) {
    return keep(backend_->allocate<T>(count));
  }

  /// Zeros would let the card run at a higher clock than real data does. These values repeat after a while.
  template <class T, class Convert>
  T* random(std::size_t count, Convert convert) {
    std::vector<T> pattern(std::min<std::size_t>(count, 1U << 20U));
    for (T& value : pattern) value = convert(std::normal_distribution<float>()(generator_));
    T* values = zeros<T>(count);
    for (std::size_t at = 0; at < count; at += pattern.size()) {
      backend_->write(values + at, std::as_bytes(std::span(pattern).first(std::min(pattern.size(), count - at))));
    }
    return values;
  }

  Bf16* random_bf16(std::size_t count) { return random<Bf16>(count, to_bf16); }

  WeightView weight(int rows, int columns, Encoding encoding, const WeightRole& role = {}) {
    const Matrix matrix = SyntheticTensors().matrix("weight", {role.experts, rows, columns});
    const Weight uploaded = backend_->upload(matrix.recoded(encoding, role.experts), role);
    buffers_.push_back(uploaded.memory);
    return uploaded.view;
  }

  /// Random activations in the type that `reader` takes.
  GemmInput input_of(const WeightView& reader) {
    const GemmInput in{zeros<Bf16>(area(kMostRows, reader.columns)),
                       reader.takes_fp8 ? zeros<float>(kMostRows) : nullptr};
    const AddRmsNorm norm{
        .rows = kMostRows, .width = reader.columns, .residual = residual_, .outputs = {{{norm_weight_, in}}}};
    backend_->run(BatchShape{.rows = ++cases_}, [&] { backend_->add_rms_norm(norm); });
    return in;
  }

  /// Each segment has pages of its own.
  BatchView batch_of(SegmentKind kind, int segments, int length, int position) {
    Batch batch;
    std::vector<int> pages(ceil_div(position + length, kPageTokens));
    for (int slot = 0; slot < segments; ++slot) {
      std::iota(pages.begin(), pages.end(), slot * pages.size());
      const Segment segment{.kind = kind, .slot = slot, .position = position, .denoising = {.schedule = 0.8F}};
      batch.add(segment, Tokens(length), {PageList{0, pages}, PageList{0, pages}});
    }
    const Batch::Packed packed = batch.pack(backend_->traits().row_granule);
    return packed.view(keep(backend_->copy_in(packed.bytes)));
  }

  static double bytes_of(const WeightView& weight) {
    return static_cast<double>(area(weight.rows, weight.encoding.row_bytes(weight.columns)));
  }

  void time_linear(const std::string& name, int outputs, int inputs, Encoding encoding) {
    if (!wants_any_rows(name)) return;
    std::array<WeightView, kRepeats / 2> weights;
    for (WeightView& each : weights) each = weight(outputs, inputs, encoding, {Use::projection});
    const GemmInput in = input_of(weights[0]);
    auto* out = zeros<Bf16>(area(kMostRows, outputs));
    for (const int rows : kRowCounts) {
      time(fmt::format("{} {}", name, rows), {2.0 * rows * outputs * inputs, bytes_of(weights[0])},
           [&](int repeat) { backend_->linear({"linear", rows, in, weights[repeat % weights.size()], out}); });
    }
  }

  /// A canvas touches as many experts as in `fresco bench`, and more rows touch all.
  [[nodiscard]] int touched_by(int rows) const {
    if (rows > config_.canvas_length) return config_.experts;
    return std::min(usual_experts_touched(LoadSpread::standard), rows * config_.top_k);
  }

  Route route_for(int rows) {
    const int hidden = config_.hidden;
    const auto output = [&] { return AddRmsNorm::Output{norm_weight_, {zeros<Bf16>(area(rows, hidden))}}; };
    return {.batch = batch_of(rows == 1 ? SegmentKind::token : SegmentKind::prompt, 1, rows, 0),
            .norm = {.rows = rows,
                     .width = hidden,
                     .residual = residual_,
                     .branch = {random_bf16(area(rows, hidden)), norm_weight_},
                     .outputs = {output(), output(), output()}},
            .router = weight(config_.experts, hidden, kBf16),
            .score_scale = 1,
            .expert_scales = norm_weight_,
            .routing = {config_.top_k, zeros<Choice>(area(rows, config_.top_k)),
                        zeros<int>(area(kRepeats, config_.experts)), zeros<int>(area(config_.experts, rows)),
                        zeros<int>(area(config_.experts, rows))},
            .pinned = keep(backend_->copy_in(uneven_routing(config_, rows, rows, touched_by(rows))))};
  }

  /// Below 8 bits, the dense MLP has 8.
  void time_experts(const std::string& name, Encoding encoding) {
    if (!wants_any_rows(name)) return;
    const int hidden = config_.hidden;
    const auto mlp = [&](int width, int experts, Encoding of_mlp) {
      return MlpView{weight(2 * width, hidden, of_mlp, {Use::gate_up, experts}),
                     weight(hidden, width, of_mlp, {Use::down, experts})};
    };
    const MlpView routed = mlp(config_.expert_width, config_.experts, encoding);
    const MlpView dense = mlp(config_.mlp_width, 1, encoding.bits < 8 ? kFp8 : encoding);
    Experts op{.in = input_of(routed.gate_up),
               .experts = config_.experts,
               .weights = routed,
               .out = zeros<Bf16>(area(kMostRows * config_.top_k, hidden)),
               .shared = {0, input_of(dense.gate_up), dense, zeros<Bf16>(area(kMostRows, hidden))}};
    for (const int rows : kRowCounts) {
      const Route route = route_for(rows);
      backend_->run(BatchShape{.rows = ++cases_}, [&] { backend_->route(route); });
      op.routing = route.routing;
      op.shared.rows = rows;
      const double share = static_cast<double>(touched_by(rows)) / config_.experts;
      const Cost cost{
          6.0 * rows * hidden * (config_.top_k * config_.expert_width + config_.mlp_width),
          share * (bytes_of(routed.gate_up) + bytes_of(routed.down)) + bytes_of(dense.gate_up) + bytes_of(dense.down)};
      time(fmt::format("{} {}", name, rows), cost, [&](int /*repeat*/) { backend_->experts(op); });
    }
  }

  void time_norms() {
    if (!wants_any_rows("route") && !wants_any_rows("combine")) return;
    const int hidden = config_.hidden;
    const Bf16* results = random_bf16(area(kMostRows * config_.top_k, hidden));
    for (const int rows : kRowCounts) {
      const Route route = route_for(rows);
      const auto values = static_cast<double>(area(rows, hidden));
      time(fmt::format("route {}", rows), {2 * values * config_.experts, 14 * values}, [&](int repeat) {
        if (repeat == 0) backend_->clear({route.routing.loads, area(kRepeats, config_.experts)});
        Route own = route;
        own.routing.loads += area(repeat, config_.experts);
        backend_->route(own);
      });
      AddRmsNorm combine = route.norm;
      combine.mixture = {results, route.pinned, config_.top_k, norm_weight_};
      combine.update_norm = norm_weight_;
      combine.outputs = {combine.outputs[0]};
      time(fmt::format("combine {}", rows), {0, (12 + 2 * config_.top_k) * values},
           [&](int /*repeat*/) { backend_->add_rms_norm(combine); });
    }
  }

  /// The time includes RoPE and the write to the KV cache.
  void time_attention(bool global, SegmentKind kind, int segments, int length, int position) {
    const std::string name =
        fmt::format("{} {}x{} after {}", global ? "global" : "sliding", segments, length, position);
    if (!wants(name)) return;
    const AttentionConfig& sizes = global ? config_.global : config_.sliding;
    const std::size_t cache_size =
        area(segments * round_up(position + length, kPageTokens), sizes.kv_heads * sizes.head_size);
    auto* small_weight = keep(backend_->copy_in(std::vector(sizes.head_size, 0.05F)));
    Attention op{.batch = batch_of(kind, segments, length, position),
                 .heads = config_.heads,
                 .kv_heads = sizes.kv_heads,
                 .head_size = sizes.head_size,
                 .has_values = !global,
                 .query_norm = small_weight,
                 .key_norm = norm_weight_,
                 .frequencies = norm_weight_,
                 .window = global ? 0 : config_.window,
                 .out = {zeros<Bf16>(area(kMostRows * config_.heads, sizes.head_size))}};
    op.qkv = random_bf16(area(kMostRows, op.qkv_width()));
    std::array<Bf16*, kRepeats> caches{};
    for (Bf16*& cache : caches) cache = random_bf16(cache_size);

    const KeyRange middle_keys =
        visible_keys({.kind = kind, .position = position, .length = length}, length / 2, op.window);
    const double keys = segments * (middle_keys.end - middle_keys.begin);
    const Cost cost{4 * keys * length * op.heads * op.head_size, 4 * keys * op.kv_heads * op.head_size};
    time(name, cost, [&](int repeat) {
      op.keys = caches[2 * repeat % kRepeats];
      op.values = caches[2 * repeat % kRepeats + 1];
      backend_->attention(op);
    });
  }

  /// The time includes sampling and self-conditioning.
  void time_head() {
    if (!wants_any_rows("head")) return;
    const WeightView table = weight(config_.vocabulary, config_.hidden, kBf16);
    const int length = config_.canvas_length;
    Head op{.slots = {zeros<std::byte>(kMostRows / length * CanvasSlots{.length = length}.slot_bytes()), length},
            .in = input_of(table).values,
            .table = table,
            .softcap = config_.softcap,
            .soft_scale = 1,
            .soft_state = zeros<float>(area(kMostRows, config_.hidden))};
    for (const int rows : {length, kMostRows}) {
      op.batch = batch_of(SegmentKind::canvas, rows / length, length, 0);
      time(fmt::format("head {}", rows), {4.0 * rows * table.rows * table.columns, 2 * bytes_of(table)},
           [&](int /*repeat*/) { backend_->head(op); });
    }
  }

  std::regex wanted_;
  std::unique_ptr<Backend> backend_;
  std::vector<Buffer<const void>> buffers_;
  Config config_ = synthetic_config(1);
  std::mt19937 generator_{1};  // NOLINT(bugprone-random-generator-seed): runs repeat exactly
  int cases_ = 0;
  float* residual_ = random<float>(area(kMostRows, kMaxHidden), std::identity{});
  const float* norm_weight_ = keep(backend_->copy_in(std::vector(kMaxHidden, 1.0F)));
};

}  // namespace
}  // namespace fresco

int main(int argc, char** argv) try {
  const std::vector<std::string> arguments(argv + 1, argv + argc);
  const auto argument = [&](std::size_t index, const char* otherwise) {
    return index < arguments.size() ? arguments[index] : otherwise;
  };
  fresco::Bench(argument(0, ""), {.device = argument(1, "cuda"), .cuda_kernels = argument(2, "auto")}).run();
} catch (const std::exception& error) {
  std::fprintf(stderr, "%s\n", error.what());
  return 1;
}
