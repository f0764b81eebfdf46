#include "checkpoint/checkpoint.h"

#include "base/error.h"
#include "base/text.h"
#include "checkpoint/adapter.h"
#include "checkpoint/gguf_checkpoint.h"
#include "checkpoint/safetensors.h"
#include "checkpoint/schemes.h"
#include "checkpoint/warnings.h"

namespace fresco {
namespace {

class FolderCheckpoint final : public Checkpoint {
 public:
  explicit FolderCheckpoint(const std::filesystem::path& folder)
      : folder_(folder),
        root_(Field::read(folder / "config.json")),
        config_(read_config(root_, generation_settings())),
        layout_(scheme()),
        tensors_(read_safetensors_folder(folder)) {}

  [[nodiscard]] Config config() const override { return config_; }
  [[nodiscard]] Field tokenizer() const override { return Field::read(folder_ / "tokenizer.json"); }
  [[nodiscard]] std::vector<std::string> warnings() const override {
    return folder_warnings(folder_, generation_settings());
  }
  [[nodiscard]] std::string layout() const override { return layout_; }
  [[nodiscard]] const RawTensors& stored() const override { return tensors_; }

  [[nodiscard]] std::optional<VisionConfig> vision_config() const override {
    if (!tensors_.contains(stored_name("model.encoder.vision_tower.patch_embedder.input_proj.weight"))) return {};
    return read_vision_config(root_);
  }

  [[nodiscard]] Matrix matrix(const std::string& name, const Shape& shape) const override {
    return read_matrix(tensors_, stored_name(name), shape);
  }

  [[nodiscard]] std::vector<float> vector(const std::string& name, int size) const override {
    return tensors_.take(stored_name(name)).floats(size);
  }

 private:
  /// Gemma 4 has the same tensors under other prefixes, and its MLX conversions have prefixes of their own.
  [[nodiscard]] std::string stored_name(const std::string& name) const {
    if (!config_.is_gemma4) return name;
    const bool by_mlx = tensors_.contains("language_model.model.norm.weight");
    const char* text_prefix = by_mlx ? "language_model.model." : "model.language_model.";
    const char* vision_prefix = by_mlx ? "" : "model.";
    return replace_all(replace_all(name, "model.decoder.", text_prefix), "model.encoder.", vision_prefix);
  }

  [[nodiscard]] std::string scheme() const {
    const std::filesystem::path file = folder_ / "hf_quant_config.json";
    return std::filesystem::exists(file) ? name_modelopt_scheme(Field::read(file)["quantization"]) : name_scheme(root_);
  }

  /// MLX keeps these settings in `config.json`.
  [[nodiscard]] Field generation_settings() const {
    const std::filesystem::path file = folder_ / "generation_config.json";
    return std::filesystem::exists(file) ? Field::read(file) : root_["generation_config"];
  }

  std::filesystem::path folder_;
  Field root_;
  Config config_;
  std::string layout_;
  RawTensors tensors_;
};

}  // namespace

std::unique_ptr<Checkpoint> open_checkpoint(const std::filesystem::path& model) {
  std::error_code error;
  if (std::filesystem::exists(model / kAdapterConfigFile, error) &&
      !std::filesystem::exists(model / "config.json", error)) {
    fail(ErrorKind::checkpoint,
         "{} is a LoRA adapter; give it to `adapters`, and name the model that it was trained on", model.string());
  }
  if (std::filesystem::is_directory(model, error)) return std::make_unique<FolderCheckpoint>(model);
  if (model.extension() == ".gguf") return open_gguf_checkpoint(model);
  fail(ErrorKind::checkpoint,
       "the model {} is not a folder or a .gguf file; name the folder that holds its config.json", model.string());
}

}  // namespace fresco
