// Shaders have their own copy of backend/rules.h. These tests hold every backend to the host's copy, to the bit.
#include "backend/rules.h"

#include <algorithm>
#include <cmath>

#include "support/backend_fixture.h"

namespace fresco::test {
namespace {

using Rules = OnEachBackend;
FRESCO_ON_EACH_BACKEND(Rules);

auto fields_of(const CanvasRow& row) {
  return std::tuple(row.input, row.next, row.previous_argmax, row.accepted, row.revealed);
}
auto fields_of(const CanvasStatus& status) { return std::tuple(status.stable_steps, status.settled, status.failed); }

TEST_P(Rules, OfAcceptanceAndNoise) {
  constexpr int kLongest = 300;
  const auto below = [&](int bound) { return static_cast<int>(generator_() % bound); };
  const auto fraction = [&] { return static_cast<float>(below(50)) / 49; };  // with ties, and with inexact sums
  const CanvasSlots slots = put_slots(1, kLongest);
  for (int round = 0; round < 200; ++round) {
    const auto sampler = static_cast<Sampler>(round % 3);
    const Denoising rule{.seed = scramble(round),
                         .draw = below(1 << 20),
                         .step = below(3),
                         .entropy_bound = 30 * fraction() * fraction(),
                         .threshold = 2 * fraction(),
                         .stable_steps = below(3),
                         .calm_entropy = fraction() + 0.001F,
                         .sampler = sampler,
                         .debug_noise = below(4) == 0,
                         .freezes = sampler != Sampler::confidence_threshold && below(2) == 0};
    const int length = 1 + below(round % 2 == 0 ? kLongest : 3);
    const int vocabulary = 64 * (1 + below(kMaxVocabulary / 64));
    const bool is_stable = below(2) == 0;
    CanvasStatus status{.stable_steps = below(3)};
    std::vector<CanvasRow> rows(length);
    Tokens tokens;
    for (CanvasRow& row : rows) {
      row = {.argmax = below(9),
             .sample = below(9),
             .entropy = fraction(),
             .confidence = fraction(),
             .next = below(9),
             .revealed = below(3) == 0};
      row.previous_argmax = is_stable ? row.argmax : below(9);
      tokens.push_back(below(2) == 0 ? kFromLastStep : below(9));
    }
    backend_->write(&slots.status(0), std::as_bytes(std::span(&status, 1)));
    backend_->write(slots.rows(0), std::as_bytes(std::span(rows)));
    run(&Backend::accept,
        {put_batch({{.length = length, .denoising = rule, .tokens = tokens}}).device, slots, vocabulary});

    for (int i = 0; i < length; ++i) rows[i].accepted = is_accepted(rule, rows.data(), length, i);
    judge(rule, rows.data(), length, status);
    const std::vector<CanvasRow> actual = get_rows(slots, 0, length);
    for (int i = 0; i < length; ++i) {
      advance(rule, rows[i], i, tokens[i] == kFromLastStep ? rows[i].next : tokens[i], vocabulary);
      ASSERT_EQ(fields_of(actual[i]), fields_of(rows[i])) << "round " << round << ", row " << i;
    }
    ASSERT_EQ(fields_of(backend_->copy_out(&slots.status(0), 1).front()), fields_of(status)) << "round " << round;
  }
}

// With equal logits and a vocabulary of 2^14, a draw is the top 14 bits of its point, and every sum on the way is
// exact.
TEST_P(Rules, OfTheDraw) {
  constexpr int kVocabulary = 1 << 14;
  constexpr int kHidden = 128;
  constexpr int kRows = 64;
  const Denoising rule{.seed = scramble(1), .draw = 77};
  const Head op{.batch = put_batch({{.length = kRows, .denoising = rule}}).device,
                .slots = put_slots(1, kRows),
                .in = room_for<Bf16>(area(kRows, kHidden)),
                .table = put_weight(Floats(area(kVocabulary, kHidden)), kHidden),
                .softcap = 30,
                .soft_state = room_for<float>(area(kRows, kHidden))};
  run(&Backend::head, op);
  const std::vector<CanvasRow> rows = get_rows(op.slots, 0, kRows);
  for (int i = 0; i < kRows; ++i) EXPECT_EQ(rows[i].sample, static_cast<Token>(draw_point(rule, i) * kVocabulary)) << i;
}

// Queries are zero, so all visible keys weigh the same. The value at each position is one in that channel alone.
TEST_P(Rules, OfTheMask) {
  constexpr int kHeadSize = 256;
  constexpr int kPages = kHeadSize / kPageTokens;
  constexpr std::array kPageList{0, 1, 2, 3};
  Floats identity(area(kHeadSize, kHeadSize));
  for (int position = 0; position < kHeadSize; ++position) identity[area(position, kHeadSize + 1)] = 1;
  const float* zeros = room_for<float>(kHeadSize);
  for (int round = 0; round < 64; ++round) {
    const auto kind = static_cast<SegmentKind>(round % 4);
    const int length = kind == SegmentKind::token ? 1 : 1 + static_cast<int>(generator_() % 100);
    const Segment segment{.kind = kind,
                          .position = static_cast<int>(generator_() % 150),
                          .length = length,
                          .sliding_image = kind == SegmentKind::image && round % 8 < 4};
    const int window = round % 3 == 0 ? 0 : 1 + static_cast<int>(generator_() % 100);
    Batch batch;
    batch.add(segment, Tokens(length), {PageList{0, kPageList}, PageList{0, kPageList}});
    const Batch::Packed packed = batch.pack(64);
    Floats qkv(area(packed.shape.rows, 3 * kHeadSize));
    for (int i = 0; i < length; ++i) qkv[area(3 * i + 2, kHeadSize) + segment.position + i] = 1;
    const Attention op{.batch = packed.view(put(packed.bytes)),
                       .heads = 1,
                       .kv_heads = 1,
                       .head_size = kHeadSize,
                       .has_values = true,
                       .qkv = put_bf16(qkv),
                       .query_norm = zeros,
                       .key_norm = zeros,
                       .frequencies = zeros,
                       .epsilon = kEpsilon,
                       .window = window,
                       .keys = room_for<Bf16>(area(kPages * kPageTokens, kHeadSize)),
                       .values = put_bf16(identity),
                       .out = {room_for<Bf16>(area(packed.shape.rows, kHeadSize))}};
    run(&Backend::attention, op);

    const Floats out = get(op.out.values, area(length, kHeadSize));
    for (int i = 0; i < length; ++i) {
      const KeyRange keys = visible_keys(segment, i, window);
      for (int key = 0; key < kHeadSize; ++key) {
        ASSERT_EQ(row_of(out, i, kHeadSize)[key] != 0, key >= keys.begin && key < keys.end)
            << "round " << round << ", row " << i << ", key " << key;
      }
    }
  }
}

}  // namespace
}  // namespace fresco::test
