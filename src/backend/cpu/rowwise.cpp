// The operations that treat each row alone: embedding, RMSNorm and the all-reduce. A task is one row. They take little
// of a step, so they are plain loops.
#include <algorithm>
#include <cmath>
#include <numeric>
#include <vector>

#include "backend/cpu/kernels.h"
#include "backend/rules.h"

namespace fresco::cpu {
namespace {

/// The weighted sum of a row's expert results. Only experts from `first` up to `end` count.
std::vector<float> mix(const AddRmsNorm::Mixture& mixture, int row, int width, int first = 0, int end = kMaxExperts) {
  std::vector<float> sum(width);
  for (int choice = row * mixture.top_k; choice < (row + 1) * mixture.top_k; ++choice) {
    const Bf16* result = mixture.results + area(choice, width);
    const auto [expert, weight] = mixture.choices[choice];
    if (expert < first || expert >= end) continue;
    for (int i = 0; i < width; ++i) sum[i] += weight * to_float(result[i]);
  }
  return sum;
}

void add_branches(const AddRmsNorm& op, int row, float* residual) {
  std::vector<float> update(op.width);
  const auto add = [&](const float* branch, const float* norm_weight) {
    const float factor = norm_weight != nullptr ? inverse_rms(branch, op.width, op.epsilon) : 1;
    for (int i = 0; i < op.width; ++i) update[i] += branch[i] * (norm_weight != nullptr ? factor * norm_weight[i] : 1);
  };
  if (op.branch.values != nullptr) {
    add(widened(op.branch.values + area(row, op.width), op.width).data(), op.branch.norm_weight);
  }
  if (op.mixture.results != nullptr) add(mix(op.mixture, row, op.width).data(), op.mixture.norm_weight);
  if (op.update_norm != nullptr) {
    const float factor = inverse_rms(update.data(), op.width, op.epsilon);
    for (int i = 0; i < op.width; ++i) update[i] *= factor * op.update_norm[i];
  }
  const float scale = row < op.canvas_rows ? op.canvas_scale : op.prompt_scale;
  for (int i = 0; i < op.width; ++i) residual[i] = (residual[i] + update[i]) * scale;
}

}  // namespace

float inverse_rms(const float* values, int count, float epsilon) {
  const float squares = std::transform_reduce(values, values + count, values, 0.0F);
  return 1 / std::sqrt(squares / static_cast<float>(count) + epsilon);
}

std::vector<float> widened(const Bf16* values, int count) {
  std::vector<float> floats(count);
  std::transform(values, values + count, floats.begin(), to_float);
  return floats;
}

void embed(Workspace& workspace, const Embed& op) {
  const int hidden = op.table.columns;
  workspace.pool.for_each(op.batch.shape.rows, [&](int row) {
    if (op.batch.rows[row].segment == kPadding) return;
    const Segment& segment = op.batch.segments[op.batch.rows[row].segment];
    const int index = row - segment.first_row;
    if (segment.kind == SegmentKind::image) {
      std::copy_n(op.soft_tokens + area(segment.first_soft_token + index, hidden), hidden, op.out + area(row, hidden));
      return;
    }
    const Bf16* entry = op.table.row(input_token(op.batch, op.slots, segment, index));
    std::transform(entry, entry + hidden, op.out + area(row, hidden),
                   [&](Bf16 value) { return to_float(value) * op.scale; });
    if (segment.kind != SegmentKind::canvas) return;
    float* soft = op.soft_out + area(row, hidden);
    if (segment.denoising.step == 0) {
      std::fill_n(soft, hidden, 0);
    } else {
      std::copy_n(op.soft_state + area(segment.slot * op.slots.length + index, hidden), hidden, soft);
    }
  });
}

// Each rank sums all shares in rank order, and so gets the same bits. A share is the rank's values, then its mixture.
void all_reduce(Workspace& workspace, const AllReduce& op, RankGroup& group, int rank) {
  const std::size_t count = area(op.rows, op.width);
  float* share = workspace.output.floats(2 * count);
  std::transform(op.values, op.values + count, share, to_float);
  if (const Experts* own = op.experts) {
    workspace.pool.for_each(op.rows, [&](int row) {
      const AddRmsNorm::Mixture mixture{own->out, own->routing.choices, own->routing.top_k};
      const std::vector<float> mixed = mix(mixture, row, op.width, own->first_expert, own->first_expert + own->experts);
      std::ranges::copy(mixed, share + count + area(row, op.width));
    });
  }
  const std::vector<const void*> shares = group.meet(rank, share);
  const auto sum_at = [&](std::size_t index) {
    return std::accumulate(shares.begin(), shares.end(), 0.0F,
                           [&](float sum, const void* each) { return sum + static_cast<const float*>(each)[index]; });
  };
  workspace.pool.for_each(op.rows, [&](int row) {
    for (std::size_t i = area(row, op.width); i < area(row + 1, op.width); ++i) {
      op.values[i] = to_bf16(sum_at(i));
      if (op.experts != nullptr) op.mixture[i] = to_bf16(sum_at(count + i));
    }
  });
  group.meet(rank, share);  // no rank may reuse its scratch while another still reads it
}

void add_rms_norm(Workspace& workspace, const AddRmsNorm& op) {
  workspace.pool.for_each(op.rows, [&](int row) {
    float* residual = op.residual + area(row, op.width);
    add_branches(op, row, residual);
    if (op.renormalise) {
      const float factor = inverse_rms(residual, op.width, op.epsilon);
      for (int i = 0; i < op.width; ++i) residual[i] *= factor;
    }
    const float factor = inverse_rms(residual, op.width, op.epsilon);
    for (const auto& [norm_weight, to] : op.outputs) {
      if (to.values == nullptr) continue;
      Bf16* out = to.values + area(row, op.width);
      for (int i = 0; i < op.width; ++i) out[i] = to_bf16(residual[i] * factor * norm_weight[i]);
    }
  });
}

}  // namespace fresco::cpu
