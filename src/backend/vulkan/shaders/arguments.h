// The shaders' push constants, and the numbers that they and their launchers agree on. GLSL and C++ compile this one
// copy. Each struct lists its addresses first, so that both lay it out alike. A null address leaves its part out.
#ifdef __cplusplus
#pragma once

namespace fresco::vulkan {

using Address = const void*;
#endif

/// The threads of a workgroup, unless its shader says otherwise.
const int kUsualThreads = 256;

/// A quantised matrix is stored in strips of this many rows, and a row of a strip in units of this many values.
const int kStripRows = 32;
const int kUnitValues = 32;
/// This many int8 activations are stored together with their scales, in `kInt8RunBytes`.
const int kInt8RunValues = 64;
const int kInt8RunBytes = 80;
/// The head keeps one `TileSummary` for each row and for this many tokens.
const int kSummaryTokens = 64;
const int kAttentionQueries = 64;  ///< Of one workgroup.
const int kLoraRows = 8;           ///< Of one workgroup.
const int kLoraOutputs = 64;       ///< Of one workgroup.

/// How a GEMM's results leave it.
const int kStoresBf16 = 0;
const int kStoresFloats = 1;  ///< [split][row][output]
const int kStoresGeglu = 2;   ///< `gelu_tanh(gate) * up`, in bf16.
const int kStoresSoftmax = 3;

/// The ids of specialisation constants.
const int kThreadsId = 0;
const int kRenormalisesId = 1;
const int kPartsId = 2;
const int kHeadSizeId = 3;
const int kSkipsRowsId = 4;
const int kTileRowsId = 5;
const int kTileOutputsId = 6;
const int kDepthId = 7;
const int kStoreId = 8;
const int kHasListsId = 9;
const int kTransposedId = 10;
const int kExpandsId = 11;
const int kDownId = 12;
const int kMId = 13;
const int kNId = 14;
const int kKId = 15;
const int kUntemperedId = 16;
const int kAcrossId = 17;
const int kKindId = 18;
const int kBitsId = 19;
const int kGroupId = 20;
const int kIsE2m1Id = 21;

struct TileSummary {
  int argmax;
  float top_logit;
  // These are `SoftmaxSums`, relative to the tile's own top.
  float mass;
  float moment;
  float draw_mass;
  // A whole sector of the cache is quicker to write than a part of one.
  float padding_0;
  float padding_1;
  float padding_2;
};

/// Some entries of one list of rows, which a workgroup multiplies by that list's matrix.
struct ListTile {
  int list;
  int first;
  int count;
};

struct EmbedArguments {
  Address segments;
  Address rows;
  Address slots;
  Address table;
  Address soft_state;
  Address soft_tokens;
  Address target;
  Address soft_target;
  int slot_length;
  int hidden;
  int canvas_rows;
  float scale;
};

struct NormOutput {
  Address norm_weight;
  Address target;
};

struct NormArguments {
  Address residual;
  Address branch;
  Address branch_norm;
  Address results;
  Address choices;
  Address mixture_norm;
  Address update_norm;
  NormOutput first_output;
  NormOutput second_output;
  NormOutput third_output;
  int width;
  int top_k;
  int canvas_rows;
  float epsilon;
  float canvas_scale;
  float prompt_scale;
};

struct ConvertArguments {
  Address source;
  Address target;
  Address row_scales;
  int width;
};

struct GemmArguments {
  Address source;
  /// A factor for each row's results. If the weights are transposed, it is one for each `kSummaryTokens` inputs.
  Address source_scales;
  Address weights;  ///< If `list_bytes` is 0 and there are lists, this is a table with the address of each matrix.
  Address target;
  Address addends;  ///< [row][output] in float32. They are added before anything else is done to the results.
  Address tiles;
  Address source_rows;  ///< [list][rows]
  Address target_rows;
  Address temperings;  ///< As in `HeadArguments`, like `summaries`.
  Address summaries;
  int rows;
  int outputs;  ///< The rows of one matrix, or its columns if it is transposed.
  int inputs;
  int split_inputs;
  int list_bytes;  ///< From one list's matrix to the next.
  float softcap;
};

struct ListTilesArguments {
  Address loads;
  Address tiles;
  Address loads_copy;
  int lists;
  int tile_rows;
  int most_tiles;
};

struct LoraArguments {
  Address rows;
  Address factors;
  Address source;
  Address target;
  int row_count;
  int inputs;
  int outputs;
  int max_rank;
  int parts;
  int first_part_end;
  int second_part_end;
};

struct ChooseArguments {
  Address rows;
  Address scores;  ///< [split][row][expert]
  Address expert_scales;
  Address pinned;
  Address choices;
  Address loads;
  Address listed_rows;
  Address listed_choices;
  int row_count;
  int experts;
  int splits;
  int top_k;
  float score_scale;
};

/// The paged keys and values of one layer.
struct CacheArguments {
  Address segments;
  Address pages;
  Address keys;
  Address values;
  int heads;
  int kv_heads;
  int head_size;
  int window;
};

struct RopeArguments {
  CacheArguments cache;
  Address rows;
  Address qkv;
  Address query_norm;
  Address key_norm;
  Address frequencies;
  Address queries;
  int has_values;
  float epsilon;
};

struct AttentionArguments {
  CacheArguments cache;
  Address queries;  ///< [row][head][channel]
  Address target;
  Address partial_outputs;  ///< [row][head][split][channel] in half precision, normalised.
  Address partial_softmax;  ///< [row][head][split]: the top score and the mass.
  int segment_count;
  int kinds;      ///< A bit for each `SegmentKind` that this launch takes.
  int first_row;  ///< Of the partial results.
  int splits;
  int target_head_size;
};

struct JoinArguments {
  Address rows;
  Address partial_outputs;
  Address partial_softmax;
  Address target;
  int heads;
  int splits;
};

/// All of the head's shaders work on one chunk of the canvas rows at a time.
struct HeadArguments {
  Address segments;
  Address rows;  ///< From the chunk's first on, like `source`.
  Address slots;
  Address source;
  Address table;
  Address temperings;  ///< [row]: what the softmax, and the draw, multiply a logit by.
  Address exps;        ///< [row][token] in bf16, relative to the top of the token's tile.
  Address summaries;   ///< [row][tile]
  Address factors;     ///< [row][tile]: what makes the tile's `exps` relative to the top of the row.
  Address results;     ///< It differs from shader to shader.
  Address partials;    ///< The same.
  int first_row;
  int row_count;
  int slot_length;
  int hidden;
  int vocabulary;
  int splits;
  float softcap;
  float soft_scale;
};

struct CanvasArguments {
  Address segments;
  Address rows;
  Address slots;
  int slot_length;
  int vocabulary;
};

struct CutPatchesArguments {
  Address grid;
  Address pixels;
  Address position_table;
  Address patches;
  Address positions;
  int table_rows;
  int hidden;
};

struct PatchRopeArguments {
  CacheArguments cache;
  Address grid;
  Address qkv;
  Address query_norm;
  Address key_norm;
  Address frequencies;
  Address queries;
  float epsilon;
};

struct PoolPatchesArguments {
  Address grid;
  Address source;
  Address bias;
  Address norm_weight;
  Address target;
  int side;
  int width;
  float scale;
};

struct ReadAllArguments {
  Address data;
  int chunks_of_a_thread;
};

#ifdef __cplusplus
}  // namespace fresco::vulkan
#endif
