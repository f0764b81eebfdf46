// The steps of a GEMM. Each is one launch, so that a caller can run those of two GEMMs side by side.
#pragma once

#include "backend/vulkan/tiles.h"

namespace fresco::vulkan {

/// Activations in the type that a GEMM multiplies.
struct GemmSource {
  Operands operands;
  const void* values;
  const float* scales = nullptr;  ///< See `GemmArguments::source_scales`.
};

/// Converts rows of bf16 for one or more GEMMs with this matrix. There are `rows * parts` of them.
GemmSource convert(Recorder& recorder, const WeightView& weight, const Bf16* values, int rows, int parts, Order order);

/// Lists of rows, each for another of the matrices that a weight holds.
struct RowLists {
  int lists = 0;
  const int* loads = nullptr;  ///< [list]
  int entries = 0;             ///< At most, in all lists together.
  int* loads_copy = nullptr;   ///< If set, `loads` is copied there.
};

/// The tiles of a GEMM over lists.
struct ListTiles {
  Tile tile;
  int count;
  const ListTile* tiles;
  int lists;
  int entries;
};

ListTiles cut_into_tiles(Recorder& recorder, const RowLists& lists, const Tile& tile, Order order);

struct Gemm {
  const char* name;
  int rows;  ///< With lists, the distance from one to the next.
  GemmSource source;
  WeightView weight;
  void* target;
  int store = kStoresBf16;
  Order order = Order::after;
  const float* addends = nullptr;
  int split_inputs = 0;  ///< If set, each run of this many inputs has float32 results of its own.
  bool transposed = false;

  const ListTiles* lists = nullptr;
  const int* source_rows = nullptr;
  const int* target_rows = nullptr;
  bool has_homes = false;  ///< The weight's `data` is a table with the address of each list's matrix.

  // For `kStoresSoftmax`.
  const float* temperings = nullptr;
  TileSummary* summaries = nullptr;
  float softcap = 0;
};

void multiply(Recorder& recorder, const Gemm& gemm);

}  // namespace fresco::vulkan
