#pragma once

#include "backend/backend.h"
#include "checkpoint/config.h"
#include "image/picture.h"
#include "model/buffers.h"
#include "model/weights.h"

namespace fresco {

/// Gemma 4's vision tower and its projection into the text model: the one copy of their wiring.
class VisionTower {
 public:
  VisionTower(Backend& backend, const VisionConfig& config, VisionWeights weights, VisionBuffers buffers);

  /// Starts to encode an image into soft tokens at the device address `out`, and does not wait. The image must already
  /// be resized to whole soft tokens. With `times`, it is profiled.
  void encode(const Picture& picture, float* out, std::vector<KernelTime>* times = nullptr);

 private:
  void wire(int rows);
  void wire_patch_embedding(int rows);
  void wire_layer(int rows, int layer);
  void wire_projection(int rows);
  void add_rms_norm(int rows, AddRmsNorm op);
  [[nodiscard]] AddRmsNorm::Output input_of_layer(int layer) const;

  Backend& backend_;
  VisionConfig config_;
  VisionWeights weights_;
  VisionBuffers buffers_;
  int patch_granule_;
};

}  // namespace fresco
