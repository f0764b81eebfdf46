#pragma once

#include "backend/backend.h"
#include "checkpoint/config.h"
#include "image/picture.h"
#include "model/weights.h"

namespace fresco {

/// Gemma 4's vision tower and its projection into the text model: the one copy of their wiring.
class VisionTower {
 public:
  VisionTower(Backend& backend, const VisionConfig& config, VisionWeights weights);

  /// Starts to turn a picture, whose sides are whole soft tokens, into those tokens at `out`. With `times`, it is
  /// profiled.
  void encode(const Picture& picture, float* out, std::vector<KernelTime>* times = nullptr);

  /// An upper bound on its activations and the backend's scratch for them.
  static std::size_t activation_bytes(const VisionConfig& config);

 private:
  void wire(int rows);
  void wire_layer(int rows, int layer);
  void add_rms_norm(int rows, AddRmsNorm op);

  Backend& backend_;
  VisionConfig config_;
  VisionWeights weights_;
  int row_granule_;
  Gain frequencies_;
  Gain ones_;

  Buffer<PatchGrid> grid_;
  Buffer<std::uint8_t> pixels_;
  Buffer<Bf16> patches_;
  Buffer<float> residual_;
  Buffer<Bf16> normed_;
  Buffer<float> qkv_;
  Buffer<Bf16> attended_;
  Buffer<float> update_;
  Buffer<float> soft_tokens_;
};

}  // namespace fresco
