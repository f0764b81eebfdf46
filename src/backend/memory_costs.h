// What a backend needs beside the model's own buffers. The memory plan asks for it before anything is allocated.
#pragma once

#include <cstddef>
#include <cstdint>
#include <functional>

namespace fresco {

/// The largest sizes that one rank's operations will be given. Row counts include padding.
struct OperationSizes {
  int rows = 0;  ///< Of one batch.
  int canvas_rows = 0;
  int slots = 0;
  int vocabulary = 0;
  int hidden = 0;
  int attention_width = 0;  ///< Query heads times head size.
  int head_size = 0;
  int mlp_width = 0;
  int experts = 0;  ///< That the router chooses from.
  int expert_width = 0;
  int top_k = 0;
  int lora_rank = 0;              ///< The largest `Lora::max_rank`.
  std::size_t fetched_bytes = 0;  ///< The most that one layer has of experts without room on the device.

  /// These are all 0 without a vision tower.
  struct Vision {
    int patches = 0;  ///< Of one image.
    int hidden = 0;
    int heads = 0;
    int mlp_width = 0;
    bool waits_in_host = false;
  };
  Vision vision;
};

/// It is a value, and stays valid after its backend is gone.
struct MemoryCosts {
  /// An upper bound on the working memory that the backend keeps for operations of these sizes.
  std::function<std::size_t(const OperationSizes&)> scratch_bytes;
  /// An allowance for all else that a running model makes the backend allocate, such as recorded graphs.
  std::size_t overhead_bytes = 0;
  /// More slots give more shapes of batch, so that allowance grows by this for each of their rows.
  std::size_t canvas_row_bytes = 0;
  /// An upper bound on what the device's driver holds for this process before a model is loaded.
  std::size_t driver_bytes = 0;
  /// If any experts are offloaded, the backend keeps room for this many more.
  int spare_experts = 0;
  /// The most that the device allocates at once.
  std::size_t largest_buffer_bytes = SIZE_MAX;
};

}  // namespace fresco
