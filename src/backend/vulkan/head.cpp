// The LM head. The epilogue of the logits' GEMM takes each row's softmax over tiles of 64 tokens, and stores only a
// summary of each tile and its exponentials in bf16. Self-conditioning's GEMM rescales those as it loads them. Where
// exact logits are needed, for a draw or a ranking, those of a few tiles are computed again.
#include <algorithm>

#include "backend/vulkan/gemm.h"
#include "backend/vulkan/operations.h"

namespace fresco::vulkan {
namespace {

/// The rows that are taken at a time. More would only take more scratch, as the GEMMs are bound by arithmetic.
constexpr int kChunkRows = 256;
/// Self-conditioning has few outputs and many inputs, so it is split to fill the GPU.
constexpr int kSplitTokens = 16384;
constexpr int kTemperThreads = 32;

class HeadRecorder {
 public:
  HeadRecorder(Recorder& recorder, const Head& op)
      : recorder_(recorder),
        op_(op),
        most_rows_(std::min(op.batch.shape.canvas_rows, kChunkRows)),
        splits_(ceil_div(op.table.rows, kSplitTokens)),
        temperings_(recorder.scratch<float>(area(most_rows_, 2))),
        exps_(recorder.scratch<Bf16>(area(most_rows_, op.table.rows))),
        summaries_(recorder.scratch<TileSummary>(area(most_rows_, op.table.rows / kSummaryTokens))),
        factors_(recorder.scratch<float>(area(most_rows_, op.table.rows / kSummaryTokens))),
        uncertain_(recorder.scratch<int>(1 + most_rows_)),
        partials_(recorder.scratch<float>(area(splits_ * most_rows_, op.table.columns))) {}

  /// An adaptive canvas's schedule follows from all of its rows' logits, so those are computed twice.
  void adapt_schedules() {
    for_each_chunk([&] {
      compute_logits(true);
      launch("head.untempered", {"sample", {{kUntemperedId, 1}}}, nullptr);
    });
    recorder_.launch({"head.adapt", {"adapt_schedule", {{kThreadsId, kTemperThreads}}}, {op_.batch.shape.segments}},
                     CanvasArguments{op_.batch.segments, op_.batch.rows, op_.slots.data, op_.slots.length});
  }

  void sample_and_condition() {
    for_each_chunk([&] {
      recorder_.fill_with_zeros(uncertain_, sizeof(int));
      compute_logits(false);
      launch("head.sample", {"sample"}, uncertain_);
      launch("head.top_k", {"rank_tokens"}, op_.ranked);
      if (!op_.sparse) embed_uncertain_rows();
      launch("head.soft_state", {"soft_state"}, op_.soft_state);
    });
  }

 private:
  template <class Record>
  void for_each_chunk(Record record) {
    for (first_row_ = 0; first_row_ < op_.batch.shape.canvas_rows; first_row_ += kChunkRows) {
      rows_ = std::min(kChunkRows, op_.batch.shape.canvas_rows - first_row_);
      record();
    }
  }

  [[nodiscard]] const Bf16* source() const { return op_.in + area(first_row_, op_.table.columns); }

  void launch(const char* name, const Kernel& kernel, void* results) {
    recorder_.launch({name, kernel, {rows_}}, HeadArguments{.segments = op_.batch.segments,
                                                            .rows = op_.batch.rows + first_row_,
                                                            .slots = op_.slots.data,
                                                            .source = source(),
                                                            .table = op_.table.data,
                                                            .temperings = temperings_,
                                                            .exps = exps_,
                                                            .summaries = summaries_,
                                                            .factors = factors_,
                                                            .results = results,
                                                            .partials = partials_,
                                                            .first_row = first_row_,
                                                            .row_count = rows_,
                                                            .slot_length = op_.slots.length,
                                                            .hidden = op_.table.columns,
                                                            .vocabulary = op_.table.rows,
                                                            .splits = op_.sparse ? 0 : splits_,
                                                            .softcap = op_.softcap,
                                                            .soft_scale = op_.soft_scale});
  }

  void compute_logits(bool untempered) {
    launch("head.temper", {"temper", {{kThreadsId, kTemperThreads}, {kUntemperedId, untempered}}}, nullptr);
    multiply(recorder_, {.name = "head.logits",
                         .rows = rows_,
                         .source = convert(recorder_, op_.table, source(), rows_, 1, Order::beside),
                         .weight = op_.table,
                         .target = exps_,
                         .store = kStoresSoftmax,
                         .temperings = temperings_,
                         .summaries = summaries_,
                         .softcap = op_.softcap});
  }

  void embed_uncertain_rows() {
    const Operands operands = operands_for(recorder_.gpu(), op_.table);
    // With its splits it has as much work as the logits' GEMM, and takes the same tile.
    const Tile tile = choose_tile(recorder_.gpu(), operands, {rows_, op_.table.rows, false});
    const ListTiles tiles =
        cut_into_tiles(recorder_, {.lists = 1, .loads = uncertain_, .entries = rows_}, tile, Order::beside);
    multiply(recorder_, {.name = "head.soft_embed",
                         .rows = rows_,
                         .source = {operands, exps_, factors_},
                         .weight = op_.table,
                         .target = partials_,
                         .store = kStoresFloats,
                         .split_inputs = kSplitTokens,
                         .transposed = true,
                         .lists = &tiles,
                         .source_rows = uncertain_ + 1,
                         .target_rows = uncertain_ + 1});
  }

  Recorder& recorder_;
  const Head& op_;
  int most_rows_;
  int splits_;
  float* temperings_;
  Bf16* exps_;
  TileSummary* summaries_;
  float* factors_;
  int* uncertain_;  // How many rows of the chunk are not certain, and then which.
  float* partials_;
  int first_row_ = 0;
  int rows_ = 0;
};

}  // namespace

void head(Recorder& recorder, const Head& op) {
  HeadRecorder steps(recorder, op);
  if (op.batch.shape.has_adaptive_canvas) steps.adapt_schedules();
  steps.sample_and_condition();
}

std::size_t head_scratch_bytes(const OperationSizes& sizes) {
  const std::size_t row_bytes = sizes.vocabulary * sizeof(Bf16) +
                                sizes.vocabulary / kSummaryTokens * (sizeof(TileSummary) + sizeof(float)) +
                                area(ceil_div(sizes.vocabulary, kSplitTokens), sizes.hidden) * sizeof(float);
  // Each chunk's input may be converted twice.
  const std::size_t converted_bytes = 2 * area(sizes.canvas_rows, sizes.hidden + 8) * sizeof(Bf16);
  return std::min(sizes.canvas_rows, kChunkRows) * row_bytes + converted_bytes;
}

}  // namespace fresco::vulkan
