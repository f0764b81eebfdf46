// A canvas's state between steps. It lives on the device, one slot for each canvas, and is read back whole.
#pragma once

#include <cstdint>

#include "backend/batch.h"

namespace fresco {

struct CanvasStatus {
  int stable_steps;  ///< For how many steps in a row the argmax has not changed.
  bool settled;      ///< The block may end.
  bool failed;       ///< A logit was not finite.
};

struct CanvasRow {
  // Written by `head`.
  Token argmax;
  Token sample;
  float top_logit;
  float entropy;
  float confidence;  ///< The top probability.

  // Written by `accept`.
  Token input;
  Token next;
  Token previous_argmax;
  bool accepted;
  bool revealed;  ///< Accepted for the rest of the block.
};

struct RankedToken {
  Token token;
  float logit;  ///< After the softcap.
};

/// Slots of one `CanvasStatus` and `length` rows each.
struct CanvasSlots {
  std::byte* data = nullptr;
  int length = 0;

  [[nodiscard]] FRESCO_HOST_DEVICE std::size_t slot_bytes() const {
    return sizeof(CanvasStatus) + length * sizeof(CanvasRow);
  }
  [[nodiscard]] FRESCO_HOST_DEVICE CanvasStatus& status(int slot) const {
    return *reinterpret_cast<CanvasStatus*>(data + slot * slot_bytes());
  }
  [[nodiscard]] FRESCO_HOST_DEVICE CanvasRow* rows(int slot) const {
    return reinterpret_cast<CanvasRow*>(&status(slot) + 1);
  }
};

}  // namespace fresco
