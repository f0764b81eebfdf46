#include "engine/conversion.h"

#include <unistd.h>

#include "base/error.h"
#include "checkpoint/checkpoint.h"
#include "checkpoint/schemes.h"
#include "checkpoint/writer.h"
#include "model/weights.h"

namespace fresco {

namespace fs = std::filesystem;

void save_quantised(const fs::path& model, const fs::path& folder, const EngineOptions& options) {
  const fs::path target = (fs::absolute(folder) / "").lexically_normal().parent_path();
  if (fs::exists(target) && (!fs::is_directory(target) || !fs::is_empty(target))) {
    fail(ErrorKind::invalid, "{} already exists; name a new or empty folder", folder.string());
  }
  const std::unique_ptr<Checkpoint> checkpoint = open_checkpoint(model);
  if (checkpoint->layout() != kPlainLayout) {
    fail(ErrorKind::checkpoint, "{} is {}; start from unquantised safetensors, or give generate or serve --quantize",
         model.string(), checkpoint->layout());
  }
  if (checkpoint->config().is_gemma4) {
    fail(ErrorKind::checkpoint, "{} is Gemma 4, which fresco does not write; give generate or serve --quantize",
         model.string());
  }
  // Each layout holds only its own kind, and a file must not depend on the machine that made it.
  const CheckpointWriter writer(*checkpoint, Recipe::of(options.quantize, options.quantize == Quantization::nvfp4));
  measure_weights(checkpoint->config_with(true), writer);

  const fs::path draft = fmt::format("{}.partial-{}", target.string(), getpid());
  if (std::error_code error; !fs::create_directories(draft, error)) {
    fail(ErrorKind::checkpoint, "cannot make {}: {}; name another folder", draft.string(), error.message());
  }
  try {
    ThreadPool pool(options.threads);
    writer.write(model, draft, pool, options.on_load);
    fs::rename(draft, target);
  } catch (...) {
    std::error_code ignored;
    fs::remove_all(draft, ignored);
    throw;
  }
}

}  // namespace fresco
