#include <algorithm>
#include <cmath>

#include "support/backend_fixture.h"

namespace fresco::test {
namespace {

struct Layer {
  int heads;
  int kv_heads;
  int head_size;
  int window;  // 0 for a global layer, which has no v_proj
};

/// The mask, written from the model's description and not from `visible_keys`.
bool attends_to(const Segment& segment, int position, int key, int window) {
  if (segment.kind == SegmentKind::image && key >= segment.position) return true;
  if (segment.kind != SegmentKind::canvas) return key <= position && (window == 0 || position - key < window);
  return window == 0 || key >= segment.position - (window - 1);
}

class AttentionTest : public OnEachBackend {
 protected:
  /// Every cache entry that no segment has cached starts as NaN.
  void check(const Layer& layer, const std::vector<SegmentSpec>& specs, bool also_as_fp8 = false) {
    const Scene scene = put_batch(specs);
    const int size = layer.head_size;
    const int rows = scene.packed.shape.rows;
    query_norm_ = random(size, 0.4F);
    key_norm_ = random(size, 0.4F);
    frequencies_ = random(size / 2, 0.3F);
    Attention op{.batch = scene.host(),
                 .heads = layer.heads,
                 .kv_heads = layer.kv_heads,
                 .head_size = size,
                 .has_values = layer.window > 0,
                 .query_norm = put(query_norm_),
                 .key_norm = put(key_norm_),
                 .frequencies = put(frequencies_),
                 .epsilon = kEpsilon,
                 .window = layer.window,
                 .out = {room_for<Bf16>(area(rows * layer.heads, size))}};
    qkv_ = random(area(rows, op.qkv_width()), 3);
    op.qkv = put_bf16(qkv_);
    fill_cache(op, scene);
    Attention on_device = op;
    on_device.batch = scene.device;
    run(&Backend::attention, on_device);

    keys_ = get(op.keys, keys_.size());
    values_ = get(op.values, values_.size());
    const Floats out = get(op.out.values, area(rows * layer.heads, size));
    for (const Segment& segment : scene.segments()) {
      for (int index = 0; index < segment.length; ++index) {
        ASSERT_NO_FATAL_FAILURE(check_cache(op, segment, index));
        for (int head = index % 3; head < layer.heads; head += 3) {  // a third of them, to save time
          ASSERT_TRUE(is_close(row_of(out, (segment.first_row + index) * layer.heads + head, size),
                               attend(op, segment, index, head), 2 * kBf16Tolerance))
              << "position " << segment.position << " + " << index << ", head " << head;
        }
      }
    }
    if (!also_as_fp8 || !backend_->traits().has_fp8) return;
    const int width = layer.heads * size;
    on_device.out = room_for_fp8(rows, width);
    run(&Backend::attention, on_device);
    for (int row = 0; row < specs.front().length; ++row)
      EXPECT_TRUE(is_rounding_of(on_device.out, row, row_of(out, row, width)));
  }

 private:
  void fill_cache(Attention& op, const Scene& scene) {
    keys_.assign(area(scene.pages * op.kv_heads * kPageTokens, op.head_size), NAN);
    values_ = keys_;
    for (const Segment& segment : scene.segments()) {
      for (int entry = 0; entry < segment.position * op.kv_heads; ++entry) {
        const std::size_t at = op.cache_offset(segment, entry / op.kv_heads, entry % op.kv_heads);
        std::ranges::copy(random(op.head_size, 0.4F), &keys_[at]);
        std::ranges::copy(random(op.head_size), &values_[at]);
      }
    }
    op.keys = put_bf16(keys_);
    op.values = put_bf16(values_);
  }

  [[nodiscard]] std::span<const float> input(const Attention& op, int row, int head) const {
    return row_of(qkv_, row, op.qkv_width()).subspan(area(head, op.head_size), op.head_size);
  }

  static std::span<const float> cached(const Floats& cache, const Attention& op, const Segment& segment, int position,
                                       int kv_head) {
    return std::span(cache).subspan(op.cache_offset(segment, position, kv_head), op.head_size);
  }

  void check_cache(const Attention& op, const Segment& segment, int index) const {
    const int row = segment.first_row + index;
    const int position = segment.position + index;
    for (int head = 0; head < op.kv_heads; ++head) {
      const Floats key = rotated(normed(input(op, row, op.heads + head), key_norm_), frequencies_, position);
      const Floats value = normed(input(op, row, op.heads + head + (op.has_values ? op.kv_heads : 0)));
      ASSERT_TRUE(is_close(cached(keys_, op, segment, position, head), key, kBf16Tolerance));
      ASSERT_TRUE(is_close(cached(values_, op, segment, position, head), value, kBf16Tolerance));
    }
  }

  [[nodiscard]] Floats attend(const Attention& op, const Segment& segment, int index, int head) const {
    const int position = segment.position + index;
    const int kv_head = head / (op.heads / op.kv_heads);
    Floats query = rotated(normed(input(op, segment.first_row + index, head), query_norm_), frequencies_, position);
    for (float& value : query) value = to_float(to_bf16(value));
    std::vector<double> sums(op.head_size);
    double mass = 0;
    for (int key = 0; key < segment.position + segment.length; ++key) {
      if (!attends_to(segment, position, key, op.window)) continue;
      const double weight = std::exp(double{gemv(cached(keys_, op, segment, key, kv_head), query).front()});
      const std::span<const float> value = cached(values_, op, segment, key, kv_head);
      for (int i = 0; i < op.head_size; ++i) sums[i] += weight * value[i];
      mass += weight;
    }
    Floats out(op.head_size);
    std::ranges::transform(sums, out.begin(), [&](double sum) { return static_cast<float>(sum / mass); });
    return out;
  }

  Floats query_norm_;
  Floats key_norm_;
  Floats frequencies_;
  Floats qkv_;
  Floats keys_;
  Floats values_;
};
FRESCO_ON_EACH_BACKEND(AttentionTest);

constexpr SegmentKind kPrompt = SegmentKind::prompt;

TEST_P(AttentionTest, OneToken) {
  check({2, 1, 256, 16}, {{.kind = kPrompt, .length = 1}});
  check({2, 1, 512, 0}, {{.length = 1}});
}

TEST_P(AttentionTest, AFewTokensOfAsManySequences) {
  std::vector<SegmentSpec> tokens;
  for (const int position : {0, 63, 64, 1500, 130}) {
    tokens.push_back({.kind = SegmentKind::token, .length = 1, .position = position});
  }
  check({16, 8, 256, 1024}, tokens, true);
  check({16, 2, 512, 0}, tokens);
  check({3, 1, 256, 16}, {tokens[3]});
  check({16, 1, 512, 0}, {tokens[3]}, true);
}

TEST_P(AttentionTest, PromptsAreCausalAndTheirWindowSlides) {
  check({4, 2, 256, 16}, {{.kind = kPrompt, .length = 150}});
  check({3, 1, 256, 100}, {{.kind = kPrompt, .length = 67, .position = 131}});
  check({4, 1, 512, 0}, {{.kind = kPrompt, .length = 67, .position = 131}});
}

TEST_P(AttentionTest, ACanvasSeesOneWindowFromAllRows) {
  for (const int position : {14, 15, 16, 17, 79, 200}) check({2, 1, 256, 16}, {{.length = 37, .position = position}});
}

TEST_P(AttentionTest, AnImageSeesAllOfItselfBeyondTheWindow) {
  check({2, 1, 256, 16}, {{.kind = SegmentKind::image, .length = 70, .position = 60}});
  check({2, 1, 512, 0}, {{.kind = SegmentKind::image, .length = 70, .position = 3}});
}

TEST_P(AttentionTest, SegmentsOfBothKindsShareABatch) {
  const std::vector<SegmentSpec> mixed{{.kind = kPrompt, .length = 33, .position = 64},
                                       {.length = 5, .position = 300},
                                       {.kind = kPrompt, .length = 1, .position = 63},
                                       {.length = 70, .position = 1}};
  check({4, 2, 256, 40}, mixed);
  check({6, 2, 512, 0}, mixed);
  check({2, 2, 256, 0}, mixed);
  check({2, 1, 512, 40}, mixed);
}

TEST_P(AttentionTest, TheRealShapes) {
  check({16, 8, 256, 1024}, {{.length = 256, .position = 1100}}, true);
  check({16, 2, 512, 0}, {{.length = 40, .position = 2053}}, true);
}

TEST_P(AttentionTest, EachNumberOfSplitsIsJoined) {
  for (const int position : {500, 1000, 2000, 4100}) {
    check({4, 1, 512, 0}, {{.length = 35, .position = position}}, true);
    check({1, 1, 512, 0}, {{.length = 131, .position = position}}, true);
  }
  check({4, 2, 256, 0},
        {{.length = 150, .position = 1000}, {.kind = SegmentKind::token, .length = 1, .position = 2100}});
}

TEST_P(AttentionTest, EnoughQueriesThatKeysAreNotSplit) {
  check({16, 8, 256, 48}, {{.kind = kPrompt, .length = 700, .position = 5}}, true);
  check({16, 2, 512, 0}, {{.kind = kPrompt, .length = 300}});
}

}  // namespace
}  // namespace fresco::test
