// The head and acceptance. Logits are kept as panels, turned into probabilities in place, and multiplied by the
// embedding once more for the next step's self-conditioning. The two products are nearly all of the time.
#include <algorithm>
#include <cmath>
#include <limits>
#include <span>
#include <vector>

#include "backend/cpu/gemm.h"
#include "backend/cpu/kernels.h"
#include "backend/cpu/panel_math.h"

namespace fresco::cpu {
namespace {

/// Sums are taken chunk by chunk, which keeps them precise and lets a draw find its token in two short scans.
constexpr int kChunkTokens = 512;
/// The product over the vocabulary is cut into this many partial sums.
constexpr int kSlices = 32;

const Segment* canvas_of(const Head& op, int row) {
  const bool real = row < op.batch.shape.canvas_rows && op.batch.rows[row].segment != kPadding;
  return real ? &op.batch.segments[op.batch.rows[row].segment] : nullptr;
}

void compute_logits(Workshop& shop, const Head& op, const Panels& logits) {
  const int hidden = op.table.columns;
  const Panels in = shop.pack(op.in, op.batch.shape.canvas_rows, hidden);
  shop.pool.for_each(ceil_div(op.table.rows, kTileChannels), [&](int tile) {
    const int first = tile * kTileChannels;
    const int tokens = std::min(kTileChannels, op.table.rows - first);
    const Panels out = logits.from_channel(first);
    multiply({.data = op.table.row(first), .outputs = tokens, .inputs = hidden, .columns = hidden, .may_round = true},
             in, out);
    for (int panel = 0; panel < out.count; ++panel)
      apply_softcap(out.panel(panel), out.panel(panel), tokens, op.softcap);
  });
}

/// Insertion into a short sorted list, which few logits get as far as.
void rank_tokens(const Panels& logits, int row, int vocabulary, std::span<RankedToken> best) {
  if (best.empty()) return;
  std::ranges::fill(best, RankedToken{0, -std::numeric_limits<float>::infinity()});
  for (Token token = 0; token < vocabulary; ++token) {
    if (const float logit = logits.at(row, token); logit > best.back().logit) {
      const auto place = std::ranges::upper_bound(best, logit, std::greater{}, &RankedToken::logit);
      std::shift_right(place, best.end(), 1);
      *place = {token, logit};
    }
  }
}

/// Records the statistics and draws of one panel's rows, and leaves its unnormalised probabilities.
void summarise_panel(const Head& op, const Panels& logits, int panel) {
  const int vocabulary = op.table.rows;
  const Peaks peaks = find_peaks(logits.panel(panel), vocabulary);
  Exponents exponents{.top = peaks.value};
  for (int lane = 0; lane < kPanelRows; ++lane) {
    if (const Segment* segment = canvas_of(op, panel * kPanelRows + lane)) {
      exponents.sharpness[lane] = 1 / segment->denoising.schedule;
      exponents.draw_sharpness[lane] = draw_sharpness(segment->denoising);
    }
  }
  const auto tokens_from = [&](int first) { return std::min(kChunkTokens, vocabulary - first); };
  std::vector<PerLane<SoftmaxSums>> chunks;
  for (int first = 0; first < vocabulary; first += kChunkTokens) {
    chunks.push_back(sum_softmax(logits.from_channel(first).panel(panel), tokens_from(first), exponents));
  }

  for (int lane = 0; lane < kPanelRows; ++lane) {
    const int row = panel * kPanelRows + lane;
    const Segment* segment = canvas_of(op, row);
    if (segment == nullptr) continue;
    const int index = row - segment->first_row;
    SoftmaxSums total;
    for (const auto& chunk : chunks) total = total + chunk[lane];
    CanvasRow& state = op.slots.rows(segment->slot)[index];
    record_softmax(state, total);
    state.top_logit = peaks.value[lane];
    state.sample = state.argmax = static_cast<Token>(peaks.channel[lane]);
    rank_tokens(logits, row, vocabulary,
                {op.ranked + area(segment->slot * op.slots.length + index, kMaxAlternatives),
                 static_cast<std::size_t>(segment->denoising.ranked_tokens)});
    if (!draws(segment->denoising)) continue;
    float target = draw_point(segment->denoising, index) * total.draw_mass;
    const int first =
        kChunkTokens * pick(static_cast<int>(chunks.size()), target, [&](int i) { return chunks[i][lane].draw_mass; });
    state.sample = first + pick(tokens_from(first), target, [&](int i) {
                     return std::exp((logits.at(row, first + i) - state.top_logit) * exponents.draw_sharpness[lane]);
                   });
  }
  exponentiate(logits.panel(panel), vocabulary, exponents);
}

void expect_embeddings(Workshop& shop, const Head& op, const Panels& probabilities) {
  const int hidden = op.table.columns;
  const int slice_tokens = std::max(kChunkTokens, ceil_div(op.table.rows, kSlices));
  const int slices = ceil_div(op.table.rows, slice_tokens);
  const Panels partials = shop.output.panels(op.batch.shape.canvas_rows, slices * hidden);
  shop.pool.for_each(slices, [&](int slice) {
    const int first = slice * slice_tokens;
    multiply({.data = op.table.row(first),
              .outputs = hidden,
              .inputs = std::min(slice_tokens, op.table.rows - first),
              .columns = hidden,
              .transposed = true,
              .may_round = true},
             probabilities.from_channel(first), partials.from_channel(slice * hidden));
  });
  shop.pool.for_each(partials.count, [&](int panel) {
    float* total = partials.panel(panel);
    for (int slice = 1; slice < slices; ++slice) {
      std::transform(total, total + area(hidden, kPanelRows), partials.from_channel(slice * hidden).panel(panel), total,
                     std::plus{});
    }
    for (int row = panel * kPanelRows; row < (panel + 1) * kPanelRows; ++row) {
      const Segment* segment = canvas_of(op, row);
      if (segment == nullptr) continue;
      const int index = row - segment->first_row;
      // The top token's weight is 1, so the confidence is what normalises the weights.
      const float scale = op.soft_scale * op.slots.rows(segment->slot)[index].confidence;
      float* soft = op.soft_state + area(segment->slot * op.slots.length + index, hidden);
      for (int i = 0; i < hidden; ++i) soft[i] = partials.at(row, i) * scale;
    }
  });
}

void gather_embeddings(const Head& op, const Panels& probabilities, int row) {
  const Segment* segment = canvas_of(op, row);
  if (segment == nullptr) return;
  const int hidden = op.table.columns;
  const int index = row - segment->first_row;
  const float confidence = op.slots.rows(segment->slot)[index].confidence;
  float* soft = op.soft_state + area(segment->slot * op.slots.length + index, hidden);
  std::fill_n(soft, hidden, 0);
  for (Token token = 0; token < op.table.rows; ++token) {
    if (const float share = probabilities.at(row, token) * confidence; share >= kLeastSparseProbability) {
      for (int i = 0; i < hidden; ++i) soft[i] += op.soft_scale * share * to_float(op.table.row(token)[i]);
    }
  }
}

}  // namespace

void head(Workshop& shop, const Head& op) {
  const Panels logits = shop.middle.panels(op.batch.shape.canvas_rows, op.table.rows);
  compute_logits(shop, op, logits);
  shop.pool.for_each(logits.count, [&](int panel) { summarise_panel(op, logits, panel); });
  if (op.sparse) {
    shop.pool.for_each(op.batch.shape.canvas_rows, [&](int row) { gather_embeddings(op, logits, row); });
  } else {
    expect_embeddings(shop, op, logits);
  }
}

void accept(Workshop& shop, const Accept& op) {
  shop.pool.for_each(op.batch.shape.segments, [&](int index) {
    const Segment& segment = op.batch.segments[index];
    if (segment.kind != SegmentKind::canvas) return;
    const Denoising& rule = segment.denoising;
    CanvasRow* rows = op.slots.rows(segment.slot);
    for (int i = 0; i < segment.length; ++i) rows[i].accepted = is_accepted(rule, rows, segment.length, i);
    judge(rule, rows, segment.length, op.slots.status(segment.slot));
    for (int i = 0; i < segment.length; ++i) {
      advance(rule, rows[i], i, input_token(op.batch, op.slots, segment, i), op.vocabulary);
    }
  });
}

}  // namespace fresco::cpu
