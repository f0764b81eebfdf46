#include "cli/conversion.h"

#include "base/error.h"
#include "checkpoint/checkpoint.h"
#include "checkpoint/output_folder.h"
#include "checkpoint/schemes.h"
#include "checkpoint/writer.h"
#include "model/weights.h"

namespace fresco {

namespace fs = std::filesystem;

void save_quantised(const fs::path& model, const fs::path& folder, const EngineOptions& options) {
  OutputFolder output(folder);
  const std::unique_ptr<Checkpoint> checkpoint = open_checkpoint(model);
  if (checkpoint->layout() != kPlainLayout) {
    fail(ErrorKind::checkpoint, "{} is {}; start from unquantised safetensors, or give generate or serve --quantize",
         model.string(), checkpoint->layout());
  }
  if (checkpoint->config().is_gemma4) {
    fail(ErrorKind::checkpoint, "{} is Gemma 4, which fresco does not write; give generate or serve --quantize",
         model.string());
  }
  // The dense matrices get FP8 beside NVFP4 experts and 8-bit integers beside integer experts, because a saved layout
  // holds only one family of encodings. The device has no say: a file must not depend on the machine that made it.
  const CheckpointWriter writer(*checkpoint, Recipe::of(options.quantize, options.quantize == Quantization::nvfp4));
  measure_weights(checkpoint->config_with(true), writer);

  ThreadPool pool(options.threads);
  writer.write(model, output.draft(), pool, options.on_load);
  output.publish();
}

}  // namespace fresco
