// A row's result must not depend on the rest of its batch, to the bit. Each test runs one operation on the same rows in
// batches of many shapes, which makes the backend choose other tiles, and compares the bytes.
#include <algorithm>
#include <numeric>

#include "support/backend_fixture.h"

namespace fresco::test {
namespace {

using Bytes = std::vector<std::byte>;
using Use = WeightRole::Use;

constexpr int kMostRows = 1280;

/// Runs of rows that are computed alone. They reach every width of tile, and no row keeps its place in one.
struct RowRun {
  int first;
  int rows;
};
constexpr std::array<RowRun, 9> kRowRuns{
    {{1, 1}, {3, 8}, {5, 24}, {7, 64}, {9, 90}, {11, 128}, {13, 192}, {15, 256}, {17, 576}}};

class Invariance : public OnEachBackend {
 protected:
  void SetUp() override {
    OnEachBackend::SetUp();
    if (GetParam() == "cpu_baseline") GTEST_SKIP() << "the same kernels, at a quarter of the speed";
  }

  template <class T>
  Bytes bytes_of(const T* matrix, int first_row, int rows, int width) {
    const auto* first = reinterpret_cast<const std::byte*>(matrix + area(first_row, width));
    return backend_->copy_out(first, area(rows, width) * sizeof(T));
  }

  WeightView weight(int rows, int columns, Encoding encoding, const WeightRole& role = {}) {
    return put_weight(matrix_of(random(area(role.experts * rows, columns), 0.1F), columns).recoded(encoding), role);
  }

  MlpView mlp(int hidden, int width, Encoding encoding, int experts = 1) {
    return {weight(2 * width, hidden, encoding, {Use::gate_up, experts}),
            weight(hidden, width, encoding, {Use::down, experts})};
  }

  static Floats rows_of(const Floats& matrix, const RowRun& run, int width) {
    const auto part = std::span(matrix).subspan(area(run.first, width), area(run.rows, width));
    return {part.begin(), part.end()};
  }

  /// `compute(run)` returns the bytes of the run's rows.
  template <class Compute>
  static void expect_same_in_any_run(Compute compute) {
    const Bytes whole = compute(RowRun{0, kMostRows});
    ASSERT_NE(whole, Bytes(whole.size()));
    const std::size_t row_bytes = whole.size() / kMostRows;
    for (const RowRun& run : kRowRuns) {
      const auto expected = std::span(whole).subspan(run.first * row_bytes, run.rows * row_bytes);
      EXPECT_TRUE(std::ranges::equal(compute(run), expected)) << run.rows << " rows";
    }
  }

  void check_attention(int heads, int kv_heads, int head_size, int window);
};
FRESCO_ON_EACH_BACKEND(Invariance);

constexpr std::array kEncodings{kBf16, kFp8, kNvfp4, centred(3), affine(4), affine(8, 32)};

TEST_P(Invariance, OfAProjection) {
  // The first shape has so many outputs that wide tiles pay, and the second so few that its depth is split.
  using Shapes = std::vector<std::pair<int, int>>;
  for (const auto& [outputs, inputs] : is_emulated() ? Shapes{{2048, 128}} : Shapes{{8192, 256}, {2816, 2048}}) {
    const Floats in = random(area(kMostRows, inputs));
    auto* out = room_for<Bf16>(area(kMostRows, outputs));
    std::vector<WeightView> matrices{weight(outputs, inputs, kBf16)};
    for (const Encoding encoding : kEncodings) matrices.push_back(weight(outputs, inputs, encoding, {Use::projection}));
    for (const WeightView& matrix : matrices) {
      SCOPED_TRACE(testing::Message() << outputs << " outputs of " << matrix.encoding.bits << " bits");
      expect_same_in_any_run([&](const RowRun& part) {
        run(&Backend::linear, {"test", part.rows, put_input(rows_of(in, part, inputs), matrix), matrix, out});
        return bytes_of(out, 0, part.rows, outputs);
      });
    }
  }
}

TEST_P(Invariance, OfAGatedMlp) {
  constexpr int kHidden = 256;
  const Floats in = random(area(kMostRows, kHidden));
  auto* out = room_for<Bf16>(area(kMostRows, kHidden));
  for (const Encoding encoding : kEncodings) {
    const MlpView weights = mlp(kHidden, is_emulated() ? 64 : 704, encoding);
    expect_same_in_any_run([&](const RowRun& part) {
      run(&Backend::gated_mlp, {part.rows, put_input(rows_of(in, part, kHidden), weights.gate_up), weights, out});
      return bytes_of(out, 0, part.rows, kHidden);
    });
  }
}

// The three operations run as the model wires them, so any difference in one of them reaches the residual stream.
TEST_P(Invariance, OfTheRouterTheExpertsAndTheirSum) {
  constexpr int kExperts = 12;
  constexpr int kTopK = 3;
  constexpr int kHidden = 384;
  const Floats residual = random(area(kMostRows, kHidden));
  const Floats branch = random(area(kMostRows, kHidden));
  const float* norm_weight = put(random(kHidden));
  const WeightView router = weight(kExperts, kHidden, kBf16);
  for (const Encoding encoding : kEncodings) {
    SCOPED_TRACE(testing::Message() << encoding.bits << " bits");
    const MlpView routed = mlp(kHidden, is_emulated() ? 64 : 192, encoding, kExperts);
    const MlpView dense = mlp(kHidden, 64, encoding);
    expect_same_in_any_run([&](const RowRun& part) {
      const Floats zeros(area(part.rows, kHidden));
      const Route route{.batch = put_batch({{.kind = SegmentKind::prompt, .length = part.rows}}, 1).device,
                        .norm = {.rows = part.rows,
                                 .width = kHidden,
                                 .residual = put(rows_of(residual, part, kHidden)),
                                 .branch = {put_bf16(rows_of(branch, part, kHidden)), norm_weight},
                                 .outputs = {{{norm_weight, put_input(zeros, dense.gate_up)},
                                              {norm_weight, put_input(zeros, routed.gate_up)},
                                              {norm_weight, {put_bf16(zeros)}}}}},
                        .router = router,
                        .score_scale = 0.1F,
                        .expert_scales = norm_weight,
                        .routing = room_for_routing(part.rows, kExperts, kTopK)};
      const Experts experts{.in = route.norm.outputs[1].to,
                            .routing = route.routing,
                            .experts = kExperts,
                            .weights = routed,
                            .out = room_for<Bf16>(kTopK * zeros.size()),
                            .shared = {part.rows, route.norm.outputs[0].to, dense, put_bf16(zeros)}};
      AddRmsNorm sum = route.norm;
      sum.branch.values = experts.shared.out;
      sum.mixture = {experts.out, route.routing.choices, kTopK, norm_weight};
      sum.update_norm = norm_weight;
      run(&Backend::route, route);
      run(&Backend::experts, experts);
      run(&Backend::add_rms_norm, sum);
      return bytes_of(sum.residual, 0, part.rows, kHidden);
    });
  }
}

void Invariance::check_attention(int heads, int kv_heads, int head_size, int window) {
  constexpr int kPrompt = 1100;
  constexpr int kSequencePages = 24;
  constexpr int kSequences = 9;
  const int width = heads * head_size;
  const Floats cache = random(area(kSequences * kSequencePages * kPageTokens, kv_heads * head_size), 0.3F);
  Attention op{.heads = heads,
               .kv_heads = kv_heads,
               .head_size = head_size,
               .has_values = window > 0,
               .query_norm = put(random(head_size, 0.4F)),
               .key_norm = put(random(head_size, 0.4F)),
               .frequencies = put(random(head_size / 2, 0.3F)),
               .window = window,
               .keys = put_bf16(cache),
               .values = put_bf16(cache),
               .out = {room_for<Bf16>(area(2 * kMostRows, width))}};
  const Floats qkv = random(area(kSequencePages * kPageTokens, op.qkv_width()), 3);  // for each position

  // Returns the result of the last segment, which belongs to sequence 0. Each other one has a sequence of its own.
  const auto attend = [&](const std::vector<Segment>& segments) {
    Batch batch;
    std::vector<int> pages(kSequencePages);
    for (int i = 0; i < std::ssize(segments); ++i) {
      std::iota(pages.begin(), pages.end(), (std::ssize(segments) - 1 - i) * kSequencePages);
      batch.add(segments[i], Tokens(segments[i].length), {PageList{0, pages}, PageList{0, pages}});
    }
    const Batch::Packed packed = batch.pack(64);
    const std::span placed(packed.view(packed.bytes.data()).segments, segments.size());
    Floats rows(area(packed.shape.rows, op.qkv_width()));
    for (const Segment& segment : placed) {
      std::ranges::copy(rows_of(qkv, {segment.position, segment.length}, op.qkv_width()),
                        &rows[area(segment.first_row, op.qkv_width())]);
    }
    op.batch = packed.view(put(packed.bytes));
    op.qkv = put_bf16(rows);
    run(&Backend::attention, op);
    return bytes_of(op.out.values, placed.back().first_row, placed.back().length, width);
  };

  const Bytes whole = attend({{.length = kPrompt}});
  for (const RowRun& part : {RowRun{0, 1}, {1, 62}, {63, 200}, {640, 64}, {700, 400}, {1099, 1}}) {
    const auto expected =
        std::span(whole).subspan(area(part.first, width) * sizeof(Bf16), area(part.rows, width) * sizeof(Bf16));
    EXPECT_TRUE(std::ranges::equal(attend({{.position = part.first, .length = part.rows}}), expected))
        << "a chunk at " << part.first;
  }

  const Segment canvas{.kind = SegmentKind::canvas, .position = kPrompt, .length = 256};
  const Segment token{.kind = SegmentKind::token, .position = kPrompt, .length = 1};
  const Segment short_canvas{.kind = SegmentKind::canvas, .position = kPrompt, .length = 19};
  const Segment image{.kind = SegmentKind::image, .position = kPrompt, .length = 70};
  const Segment chunk{.position = 3, .length = 333};
  for (const Segment& own : {canvas, short_canvas, token, image}) {
    const Bytes alone = attend({own});
    EXPECT_TRUE(attend({token, own}) == alone) << own.length << " rows beside a token";
    EXPECT_TRUE(attend({short_canvas, chunk, canvas, token, canvas, canvas, image, canvas, own}) == alone)
        << own.length << " rows in a crowd";
  }
}

TEST_P(Invariance, OfSlidingAttention) {
  is_emulated() ? check_attention(2, 1, 256, 600) : check_attention(8, 4, 256, 600);
}
TEST_P(Invariance, OfGlobalAttention) { check_attention(is_emulated() ? 1 : 8, 1, 512, 0); }

// Vulkan cuts a launch into several if a cache is so large that it could trip a watchdog.
TEST_P(Invariance, OfAttentionToTheSizeOfTheCache) {
  constexpr int kHeads = 32;
  constexpr int kHeadSize = 512;
  constexpr int kRows = 64;
  Attention op{.batch = put_batch({{.kind = SegmentKind::prompt, .length = kRows}}).device,
               .heads = kHeads,
               .kv_heads = 1,
               .head_size = kHeadSize,
               .has_values = false,
               .query_norm = put(random(kHeadSize, 0.4F)),
               .key_norm = put(random(kHeadSize, 0.4F)),
               .frequencies = put(random(kHeadSize / 2, 0.3F))};
  op.qkv = put_bf16(random(area(kRows, op.qkv_width())));
  const auto attend = [&](int cached_tokens) {
    op.keys = room_for<Bf16>(area(cached_tokens, kHeadSize));
    op.values = room_for<Bf16>(area(kRows, kHeadSize));
    op.out = {room_for<Bf16>(area(kRows, kHeads * kHeadSize))};
    run(&Backend::attention, op);
    return bytes_of(op.out.values, 0, kRows, kHeads * kHeadSize);
  };
  EXPECT_TRUE(attend(1 << 17) == attend(kRows));
}

// On Hopper, two blocks swap their scores for each page. A race there is rare, and shows soonest if another process
// shares the card, so run two of these at once after a change to that exchange.
TEST_P(Invariance, OfLongGlobalAttentionFromRunToRun) {
  if (runs_on_cpu()) GTEST_SKIP() << "it would take hours";
  constexpr int kHeads = 16;
  constexpr int kKvHeads = 2;
  constexpr int kHeadSize = 512;
  constexpr int kRows = 512;
  constexpr int kPosition = 1 << 17;
  constexpr int kOwnPages = kRows / kPageTokens;
  constexpr int kEarlierPages = 5;  // The text before the rows is these pages, over and over.
  std::vector<int> pages(kPosition / kPageTokens + kOwnPages);
  for (int i = 0; i < std::ssize(pages); ++i) pages[i] = i % kEarlierPages;
  std::iota(pages.end() - kOwnPages, pages.end(), kEarlierPages);
  Batch batch;
  batch.add({.position = kPosition}, Tokens(kRows), {PageList{0, pages}, PageList{0, pages}});
  const Batch::Packed packed = batch.pack(64);

  const Floats cache = random(area((kEarlierPages + kOwnPages) * kPageTokens, kKvHeads * kHeadSize), 0.3F);
  Attention op{.batch = packed.view(put(packed.bytes)),
               .heads = kHeads,
               .kv_heads = kKvHeads,
               .head_size = kHeadSize,
               .has_values = false,
               .query_norm = put(random(kHeadSize, 0.4F)),
               .key_norm = put(random(kHeadSize, 0.4F)),
               .frequencies = put(random(kHeadSize / 2, 0.3F)),
               .keys = put_bf16(cache),
               .values = put_bf16(cache),
               .out = {room_for<Bf16>(area(kRows, kHeads * kHeadSize))}};
  op.qkv = put_bf16(random(area(kRows, op.qkv_width())));
  const auto attend = [&] {
    run(&Backend::attention, op);
    return bytes_of(op.out.values, 0, kRows, kHeads * kHeadSize);
  };
  const Bytes first = attend();
  ASSERT_NE(first, Bytes(first.size()));
  int differing_runs = 0;
  for (int i = 0; i < 200; ++i) differing_runs += attend() == first ? 0 : 1;
  EXPECT_EQ(differing_runs, 0);
}

TEST_P(Invariance, OfTheHead) {
  constexpr int kHidden = 128;
  constexpr int kLength = 100;
  constexpr int kSlots = 6;
  const Floats own_rows = random(area(kLength, kHidden));
  Head op{.slots = put_slots(kSlots, kLength),
          .table = weight((is_emulated() ? 512 : 2 * 4096) + 64, kHidden, kBf16),
          .softcap = 30,
          .soft_scale = 11,
          .soft_state = room_for<float>(area(kSlots * kLength, kHidden)),
          .ranked = room_for<RankedToken>(area(kSlots * kLength, kMaxAlternatives))};
  // The canvas in slot 0 comes last.
  const auto result = [&](const std::vector<Denoising>& rules) {
    std::vector<SegmentSpec> specs;
    specs.reserve(rules.size());
    int slot = static_cast<int>(rules.size());
    for (const Denoising& rule : rules) specs.push_back({.length = kLength, .slot = --slot, .denoising = rule});
    const Scene scene = put_batch(specs);
    Floats in = random(area(scene.packed.shape.rows, kHidden));
    std::ranges::copy(own_rows, &in[area(scene.segments().back().first_row, kHidden)]);
    op.batch = scene.device;
    op.in = put_bf16(in);
    run(&Backend::head, op);
    return std::array{bytes_of(op.slots.rows(0), 0, kLength, 1), bytes_of(op.soft_state, 0, kLength, kHidden),
                      bytes_of(op.ranked, 0, kLength, kMaxAlternatives)};
  };

  const Denoising usual{.seed = 1, .schedule = 0.8F, .ranked_tokens = 3};
  const Denoising cooler{.seed = 2, .schedule = 0.6F, .temperature = 0.7F};
  const Denoising cold{.seed = 3, .schedule = 0.6F, .temperature = 0.1F, .ranked_tokens = 3};
  for (const bool sparse : {false, true}) {
    op.sparse = sparse;
    for (const Denoising& own : {usual, cooler, cold}) {
      const auto alone = result({own});
      for (const Denoising& other : {usual, cooler, cold}) {
        EXPECT_TRUE(result({other, own}) == alone) << own.seed << " beside " << other.seed;
      }
      EXPECT_TRUE(result({usual, cold, cooler, usual, usual, own}) == alone) << own.seed << " in a crowd";
    }
  }
}

}  // namespace
}  // namespace fresco::test
