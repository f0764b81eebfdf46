// The operations that are one launch, with a workgroup for each row.
#include "backend/vulkan/operations.h"

namespace fresco::vulkan {

void embed(Recorder& recorder, const Embed& op) {
  recorder.launch({"embed", {"embed"}, {op.batch.shape.rows}}, EmbedArguments{.segments = op.batch.segments,
                                                                              .rows = op.batch.rows,
                                                                              .slots = op.slots.data,
                                                                              .table = op.table.data,
                                                                              .soft_state = op.soft_state,
                                                                              .soft_tokens = op.soft_tokens,
                                                                              .target = op.out,
                                                                              .soft_target = op.soft_out,
                                                                              .slot_length = op.slots.length,
                                                                              .hidden = op.table.columns,
                                                                              .canvas_rows = op.batch.shape.canvas_rows,
                                                                              .scale = op.scale});
}

void add_rms_norm(Recorder& recorder, const AddRmsNorm& op) {
  const auto output = [&](int index) { return NormOutput{op.outputs[index].norm_weight, op.outputs[index].to.values}; };
  const Kernel kernel{"add_rms_norm",
                      {{kRenormalisesId, op.renormalise}, {kPartsId, ceil_div(op.width, 4 * kUsualThreads)}}};
  recorder.launch({"add_rms_norm", kernel, {op.rows}}, NormArguments{.residual = op.residual,
                                                                     .branch = op.branch.values,
                                                                     .branch_norm = op.branch.norm_weight,
                                                                     .results = op.mixture.results,
                                                                     .choices = op.mixture.choices,
                                                                     .mixture_norm = op.mixture.norm_weight,
                                                                     .update_norm = op.update_norm,
                                                                     .first_output = output(0),
                                                                     .second_output = output(1),
                                                                     .third_output = output(2),
                                                                     .width = op.width,
                                                                     .top_k = op.mixture.top_k,
                                                                     .canvas_rows = op.canvas_rows,
                                                                     .epsilon = op.epsilon,
                                                                     .canvas_scale = op.canvas_scale,
                                                                     .prompt_scale = op.prompt_scale});
}

void accept(Recorder& recorder, const Accept& op) {
  recorder.launch({"accept", {"accept"}, {op.batch.shape.segments}},
                  CanvasArguments{op.batch.segments, op.batch.rows, op.slots.data, op.slots.length, op.vocabulary});
}

void cut_patches(Recorder& recorder, const CutPatches& op) {
  const WeightView& table = op.position_table;
  recorder.launch(
      {"vision.cut", {"cut_patches"}, {op.rows}},
      CutPatchesArguments{op.grid, op.pixels, table.data, op.patches, op.positions, table.rows, table.columns});
}

void pool_patches(Recorder& recorder, const PoolPatches& op) {
  recorder.launch({"vision.pool", {"pool_patches"}, {op.tokens}},
                  PoolPatchesArguments{op.grid, op.in, op.bias, op.norm_weight, op.out, op.side, op.width, op.scale});
}

}  // namespace fresco::vulkan
