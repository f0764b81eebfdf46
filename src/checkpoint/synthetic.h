#pragma once

#include "checkpoint/adapter.h"
#include "checkpoint/config.h"
#include "checkpoint/tensor_source.h"

namespace fresco {

/// The shape of diffusiongemma-26B-A4B, which has 30 layers. For benchmarks that have no checkpoint.
Config synthetic_config(int layers);
VisionConfig synthetic_vision_config();

/// Makes up any tensor that is asked for. Its values are fixed pseudo-random numbers, scaled to keep activations
/// near 1.
class SyntheticTensors final : public TensorSource {
 public:
  [[nodiscard]] Matrix matrix(const std::string& name, const Shape& shape) const override;
  [[nodiscard]] std::vector<float> vector(const std::string& name, int size) const override;
};

/// Random deltas of this rank for every layer, as Unsloth trains them: the encoder and the decoder each have their own.
AdapterTensors synthetic_adapter(const Config& config, int rank);

}  // namespace fresco
