// The LM head with sampling, and acceptance. The head has three phases, and its two GEMMs take nearly all of the time:
//
// 1. The logits GEMM. A task computes a tile of 96 tokens for all rows, and applies the softcap as its epilogue.
// 2. The softmax. A task takes one panel of 16 rows, samples their tokens, and turns their logits into unnormalised
//    probabilities in place. Adaptive canvases take one more softmax before that, to choose their schedules.
// 3. The self-conditioning GEMM, of the probabilities and the embedding table, for the rows that are not certain. A
//    task takes one of up to 32 slices of the vocabulary, and the slices' partial sums are then added.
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

/// The softmax sums chunk by chunk. That keeps its sums precise, and lets sampling find a token in two short scans.
constexpr int kChunkTokens = 512;
constexpr int kMaxSlices = 32;

int slice_tokens(int vocabulary) { return std::max(kChunkTokens, ceil_div(vocabulary, kMaxSlices)); }

/// The canvas that a row belongs to, or null for a padding row.
const Segment* canvas_of(const Head& op, int row) {
  const bool real = row < op.batch.shape.canvas_rows && op.batch.rows[row].segment != kPadding;
  return real ? &op.batch.segments[op.batch.rows[row].segment] : nullptr;
}

CanvasRow& state_of(const Head& op, int row) {
  const Segment& segment = op.batch.segments[op.batch.rows[row].segment];
  return op.slots.rows(segment.slot)[row - segment.first_row];
}

void compute_logits(Workspace& workspace, const Head& op, const Panels& logits) {
  const int hidden = op.table.columns;
  const Panels in = workspace.pack(op.in, op.batch.shape.canvas_rows, hidden);
  workspace.pool.for_each(ceil_div(op.table.rows, kTileChannels), [&](int tile) {
    const int first = tile * kTileChannels;
    const int tokens = std::min(kTileChannels, op.table.rows - first);
    const Panels out = logits.from_channel(first);
    gemm({.data = op.table.row(first), .outputs = tokens, .inputs = hidden, .columns = hidden, .allows_bf16 = true}, in,
         out);
    for (int panel = 0; panel < out.count; ++panel)
      apply_softcap(out.panel(panel), out.panel(panel), tokens, op.softcap);
  });
}

/// Lists the most likely tokens by insertion sort, which is fast because few logits beat the last of the list.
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

/// The softmax's sums for each chunk of a panel.
std::vector<PerLane<SoftmaxSums>> sum_chunks(const Panels& logits, int panel, int vocabulary,
                                             const Exponents& exponents) {
  std::vector<PerLane<SoftmaxSums>> chunks;
  for (int first = 0; first < vocabulary; first += kChunkTokens) {
    const int tokens = std::min(kChunkTokens, vocabulary - first);
    chunks.push_back(sum_softmax(logits.from_channel(first).panel(panel), tokens, exponents));
  }
  return chunks;
}

SoftmaxSums total_of(const std::vector<PerLane<SoftmaxSums>>& chunks, int lane) {
  SoftmaxSums total;
  for (const auto& chunk : chunks) total = total + chunk[lane];
  return total;
}

void measure_untempered(const Head& op, const Panels& logits, int panel) {
  Exponents exponents{.top = find_peaks(logits.panel(panel), op.table.rows).value};
  exponents.sharpness.fill(1);
  const auto chunks = sum_chunks(logits, panel, op.table.rows, exponents);
  for (int lane = 0; lane < kPanelRows; ++lane) {
    const int row = panel * kPanelRows + lane;
    const Segment* segment = canvas_of(op, row);
    if (segment != nullptr && is_adaptive(segment->denoising))
      state_of(op, row).untempered_entropy = total_of(chunks, lane).entropy();
  }
}

void adapt_schedules(Workspace& workspace, const Head& op, const Panels& logits) {
  workspace.pool.for_each(logits.count, [&](int panel) { measure_untempered(op, logits, panel); });
  for (const Segment& segment : std::span(op.batch.segments, op.batch.shape.segments)) {
    if (segment.kind != SegmentKind::canvas || !is_adaptive(segment.denoising)) continue;
    adapt_schedule(segment.denoising, op.slots.rows(segment.slot), segment.length, op.slots.status(segment.slot));
  }
}

/// Records the statistics and the sampled token of each row of a panel. Then it turns the panel's logits into
/// unnormalised probabilities.
void summarise_panel(const Head& op, const Panels& logits, int panel) {
  const int vocabulary = op.table.rows;
  const Peaks peaks = find_peaks(logits.panel(panel), vocabulary);
  Exponents exponents{.top = peaks.value};
  for (int lane = 0; lane < kPanelRows; ++lane) {
    if (const Segment* segment = canvas_of(op, panel * kPanelRows + lane)) {
      Denoising rule = segment->denoising;
      if (is_adaptive(rule)) rule.schedule = op.slots.status(segment->slot).schedule;
      exponents.sharpness[lane] = 1 / rule.schedule;
      exponents.draw_sharpness[lane] = draw_sharpness(rule);
    }
  }
  const auto chunks = sum_chunks(logits, panel, vocabulary, exponents);

  for (int lane = 0; lane < kPanelRows; ++lane) {
    const int row = panel * kPanelRows + lane;
    const Segment* segment = canvas_of(op, row);
    if (segment == nullptr) continue;
    const int index = row - segment->first_row;
    const SoftmaxSums total = total_of(chunks, lane);
    CanvasRow& state = state_of(op, row);
    record_softmax(state, total);
    state.top_logit = peaks.value[lane];
    state.argmax = static_cast<Token>(peaks.channel[lane]);
    state.sample = state.argmax;
    RankedToken* ranked = op.ranked + area(segment->slot * op.slots.length + index, kMaxAlternatives);
    rank_tokens(logits, row, vocabulary, std::span(ranked, segment->denoising.ranked_tokens));
    if (!draws(segment->denoising)) continue;

    // Sampling picks a chunk, and then a token in it.
    float target = draw_point(segment->denoising, index) * total.draw_mass;
    const auto chunk_weight = [&](int i) { return chunks[i][lane].draw_mass; };
    const int first = kChunkTokens * pick(static_cast<int>(chunks.size()), target, chunk_weight);
    const auto token_weight = [&](int i) {
      return std::exp((logits.at(row, first + i) - state.top_logit) * exponents.draw_sharpness[lane]);
    };
    state.sample = first + pick(std::min(kChunkTokens, vocabulary - first), target, token_weight);
  }
  exponentiate(logits.panel(panel), vocabulary, exponents);
}

std::span<float> soft_state_of(const Head& op, int row) {
  const Segment& segment = op.batch.segments[op.batch.rows[row].segment];
  const auto hidden = static_cast<std::size_t>(op.table.columns);
  return {op.soft_state + (segment.slot * op.slots.length + row - segment.first_row) * hidden, hidden};
}

/// Gives each certain row the embedding of its top token, and returns the other rows.
std::vector<int> condition_certain_rows(const Head& op) {
  std::vector<int> others;
  for (int row = 0; row < op.batch.shape.canvas_rows; ++row) {
    if (canvas_of(op, row) == nullptr) continue;
    if (const CanvasRow& state = state_of(op, row); state.confidence >= kCertainProbability) {
      std::ranges::transform(std::span(op.table.row(state.argmax), op.table.columns), soft_state_of(op, row).begin(),
                             [&](Bf16 value) { return op.soft_scale * to_float(value); });
    } else {
      others.push_back(row);
    }
  }
  return others;
}

/// Moves these rows to the front, in `channels` channels. They must be in order.
void close_up(const Panels& panels, std::span<const int> rows, int channels) {
  for (int place = 0; place < std::ssize(rows); ++place) {
    if (rows[place] == place) continue;
    for (int channel = 0; channel < channels; ++channel) panels.at(place, channel) = panels.at(rows[place], channel);
  }
}

void dense_self_conditioning(Workspace& workspace, const Head& op, const Panels& probabilities) {
  const std::vector<int> rows = condition_certain_rows(op);
  if (rows.empty()) return;
  const auto row_count = static_cast<int>(rows.size());
  const int hidden = op.table.columns;
  const int tokens = slice_tokens(op.table.rows);
  const int slices = vocabulary_slices(op.table.rows);
  const Panels partials = workspace.output.panels(row_count, slices * hidden);
  workspace.pool.for_each(slices, [&](int slice) {
    const int first = slice * tokens;
    const int inputs = std::min(tokens, op.table.rows - first);
    Panels in = probabilities.from_channel(first);
    close_up(in, rows, inputs);
    in.count = partials.count;
    gemm({.data = op.table.row(first),
          .outputs = hidden,
          .inputs = inputs,
          .columns = hidden,
          .transposed = true,
          .allows_bf16 = true},
         in, partials.from_channel(slice * hidden));
  });
  workspace.pool.for_each(partials.count, [&](int panel) {
    float* total = partials.panel(panel);
    for (int slice = 1; slice < slices; ++slice) {
      const float* partial = partials.from_channel(slice * hidden).panel(panel);
      std::transform(total, total + area(hidden, kPanelRows), partial, total, std::plus{});
    }
    for (int place = panel * kPanelRows; place < std::min((panel + 1) * kPanelRows, row_count); ++place) {
      // The top token's unnormalised probability is 1, so multiplying by the confidence normalises them all.
      const float scale = op.soft_scale * state_of(op, rows[place]).confidence;
      const std::span soft = soft_state_of(op, rows[place]);
      for (int i = 0; i < hidden; ++i) soft[i] = partials.at(place, i) * scale;
    }
  });
}

void sparse_self_conditioning(const Head& op, const Panels& probabilities, int row) {
  if (canvas_of(op, row) == nullptr) return;
  const int hidden = op.table.columns;
  const float confidence = state_of(op, row).confidence;
  const std::span soft = soft_state_of(op, row);
  std::ranges::fill(soft, 0);
  for (Token token = 0; token < op.table.rows; ++token) {
    if (const float share = probabilities.at(row, token) * confidence; share >= kLeastSparseProbability) {
      for (int i = 0; i < hidden; ++i) soft[i] += op.soft_scale * share * to_float(op.table.row(token)[i]);
    }
  }
}

}  // namespace

int vocabulary_slices(int vocabulary) { return ceil_div(vocabulary, slice_tokens(vocabulary)); }

void head(Workspace& workspace, const Head& op) {
  const Panels logits = workspace.middle.panels(op.batch.shape.canvas_rows, op.table.rows);
  compute_logits(workspace, op, logits);
  if (op.batch.shape.has_adaptive_canvas) adapt_schedules(workspace, op, logits);
  workspace.pool.for_each(logits.count, [&](int panel) { summarise_panel(op, logits, panel); });
  if (op.sparse) {
    workspace.pool.for_each(op.batch.shape.canvas_rows, [&](int row) { sparse_self_conditioning(op, logits, row); });
  } else {
    dense_self_conditioning(workspace, op, logits);
  }
}

void accept(Workspace& workspace, const Accept& op) {
  workspace.pool.for_each(op.batch.shape.segments, [&](int index) {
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
