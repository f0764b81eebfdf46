// A canvas's state between steps. It lives on the device, one slot for each canvas, and is read back whole.
#pragma once

#include <cstdint>

#include "backend/batch.h"

namespace fresco {

struct CanvasStatus {
  int stable_steps;  ///< For how many steps in a row the argmax has not changed.
  bool settled;      ///< The canvas has converged, so the block may end.
  bool failed;       ///< A logit was not finite.

  // Written by `head`, for an adaptive canvas only.
  float schedule;       ///< The temperature of the last step.
  float first_entropy;  ///< The mean untempered entropy at step 0.
};

struct CanvasRow {
  // Written by `head`.
  Token argmax;
  Token sample;
  float top_logit;
  float entropy;
  float confidence;          ///< The top probability.
  float untempered_entropy;  ///< At a schedule of 1. Only for an adaptive canvas.

  // Written by `accept`.
  Token input;  ///< What this step read.
  Token next;   ///< What the next step reads.
  Token previous_argmax;
  bool accepted;
  bool revealed;  ///< The row stays accepted for the rest of the block.
};

struct RankedToken {
  Token token;
  float logit;  ///< After the softcap.
};

/// An array of slots. Each is a `CanvasStatus` followed by `length` rows.
struct CanvasSlots {
  std::byte* data = nullptr;
  int length = 0;

  [[nodiscard]] FRESCO_HOST_DEVICE std::size_t slot_bytes() const {
    return sizeof(CanvasStatus) + length * sizeof(CanvasRow);
  }
  /// This dereferences `data`, so above the seam it is only for a copy on the host.
  [[nodiscard]] FRESCO_HOST_DEVICE CanvasStatus& status(int slot) const {
    return *reinterpret_cast<CanvasStatus*>(data + slot * slot_bytes());
  }
  [[nodiscard]] FRESCO_HOST_DEVICE CanvasRow* rows(int slot) const {
    return reinterpret_cast<CanvasRow*>(data + slot * slot_bytes() + sizeof(CanvasStatus));
  }
};

}  // namespace fresco
