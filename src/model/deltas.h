// The LoRA adapters in a backend's memory, arranged as the matrices that they belong to: stacked, and sharded.
#pragma once

#include <span>
#include <vector>

#include "backend/backend.h"
#include "checkpoint/adapter.h"
#include "model/shard.h"

namespace fresco {

/// What all adapters add to one matrix.
struct MatrixDeltas {
  Lora lora;  ///< It has no rows yet.
  std::vector<Buffer<const void>> memory;

  /// A batch without an adapter runs just as if none were loaded.
  [[nodiscard]] Lora of(const BatchView& batch) const {
    if (!batch.shape.has_deltas) return {};
    Lora for_batch = lora;
    for_batch.rows = batch.rows;
    return for_batch;
  }
};

struct MlpDeltas {
  MatrixDeltas gate_up;
  MatrixDeltas down;
};

struct LayerDeltas {
  MatrixDeltas qkv_proj;
  MatrixDeltas o_proj;
  MlpDeltas mlp;
};

struct Deltas {
  MlpDeltas self_conditioning;
  std::vector<LayerDeltas> layers;
  std::size_t bytes = 0;
  int max_rank = 0;
};

/// Adapter `i` becomes `Segment::adapter` number `i`. Without a backend, only `bytes` and `max_rank` are filled in.
Deltas load_deltas(Backend* backend, const Config& config, std::span<const AdapterTensors> adapters,
                   const Shard& shard);

}  // namespace fresco
