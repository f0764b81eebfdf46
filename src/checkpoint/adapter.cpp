#include "checkpoint/adapter.h"

#include <fmt/ranges.h>

#include <algorithm>
#include <cmath>
#include <set>

#include "base/error.h"
#include "base/text.h"
#include "checkpoint/adapter_config.h"
#include "checkpoint/safetensors.h"

namespace fresco {
namespace {

namespace fs = std::filesystem;

// A tensor's name is this prefix, the name that the trainer gave its module, and one of the suffixes.
constexpr std::string_view kPeftPrefix = "base_model.model.";
constexpr std::string_view kSuffixOfA = ".lora_A.weight";
constexpr std::string_view kSuffixOfB = ".lora_B.weight";

/// Where a trainer keeps the text model's modules, and the passes that run them.
struct Stack {
  std::string_view root;
  bool is_encoder;
  bool is_decoder;
};

/// transformers has two stacks for DiffusionGemma and one for Gemma 4. NeMo has one, which comes last here.
std::vector<Stack> stacks_of(const Config& config) {
  if (config.is_gemma4) return {{"model.language_model.", true, true}, {"model.", true, true}};
  return {{"model.encoder.language_model.", true, false}, {"model.decoder.", false, true}, {"model.", true, true}};
}

[[noreturn]] void refuse_tensor(const RawTensor& tensor) {
  const auto has = [&](std::string_view word) { return tensor.name.find(word) != std::string::npos; };
  std::string_view problem = "is for a module that this model lacks, or that fresco cannot adapt";
  if (has("lora_magnitude")) {
    problem = "belongs to DoRA";
  } else if (has(".experts.") || has(".router.") || has(".moe.")) {
    problem = "adapts the routed experts or their router";
  } else if (has("vision")) {
    problem = "adapts the vision tower";
  } else if (!has(".lora_")) {
    problem = "is a fully trained module's";
  }
  tensor.refuse(fmt::format("{}; fresco supports LoRA on the text model's attention and dense MLPs", problem));
}

/// The tensor times `scale`, which is rounded to bf16 once.
Matrix factor_of(const RawTensor& tensor, const Shape& expected, float scale) {
  if (tensor.shape != expected) {
    tensor.refuse(fmt::format("has the shape {}, but this model and {} imply {}; use an adapter that was trained on it",
                              tensor.shape, kAdapterConfigFile, expected));
  }
  const auto rows = static_cast<int>(expected.front());
  const auto columns = static_cast<int>(expected.back());
  const auto load_row = [type = tensor.number_type(), bytes = tensor.bytes, columns, scale](int row) {
    std::vector<float> values(columns);
    load_numbers(type, bytes.get(), area(row, columns), values);
    for (float& value : values) value *= scale;
    return values;
  };

  // Kernels multiply a delta by zeros for other requests' rows, so a NaN would reach those too.
  const auto is_finite = [](float value) { return std::isfinite(to_float(to_bf16(value))); };
  for (int row = 0; row < rows; ++row) {
    if (!std::ranges::all_of(load_row(row), is_finite)) {
      tensor.refuse("has a value that is not finite; use a checkpoint from before the training diverged");
    }
  }
  return {rows, columns, kBf16, [load_row](int row, EncodedRow& out) { out.encode(kBf16, load_row(row)); }};
}

void require_files(const fs::path& folder) {
  std::error_code error;
  if (!fs::exists(folder / kAdapterConfigFile, error)) {
    fail(ErrorKind::checkpoint, "{} is no LoRA adapter; name the folder that holds its {}", folder.string(),
         kAdapterConfigFile);
  }
  if (!fs::exists(folder / kAdapterWeightsFile, error) && fs::exists(folder / "adapter_model.bin", error)) {
    fail(ErrorKind::checkpoint, "{} has its weights in a pickle, which fresco does not read; save them as {}",
         folder.string(), kAdapterWeightsFile);
  }
}

void check_names(const std::vector<Adapter>& adapters) {
  std::set<std::string> names;
  for (const Adapter& adapter : adapters) {
    require_utf8(adapter.name, "an adapter's name");
    if (adapter.name.empty() && adapters.size() > 1) {
      fail(ErrorKind::invalid, "the adapter {} is one of several, and has no name; give each of `adapters` a name",
           adapter.folder.string());
    }
    if (!names.insert(adapter.name).second) {
      fail(ErrorKind::invalid, "two adapters have the name {}; give each of `adapters` its own", adapter.name);
    }
  }
}

}  // namespace

std::map<std::string, ModuleShape> adaptable_modules(const Config& config) {
  std::map<std::string, ModuleShape> modules;
  const int hidden = config.hidden;
  const auto add_mlp = [&](const std::string& at) {
    modules[at + "gate_proj"] = {config.mlp_width, hidden};
    modules[at + "up_proj"] = {config.mlp_width, hidden};
    modules[at + "down_proj"] = {hidden, config.mlp_width};
  };
  if (!config.is_gemma4) add_mlp("self_conditioning.");
  for (int layer = 0; layer < config.layers(); ++layer) {
    const std::string at = fmt::format("layers.{}.", layer);
    const AttentionConfig& attention = config.attention(layer);
    const int query_width = config.heads * attention.head_size;
    const int key_width = attention.kv_heads * attention.head_size;
    modules[at + "self_attn.q_proj"] = {query_width, hidden};
    modules[at + "self_attn.k_proj"] = {key_width, hidden};
    if (!config.layer_is_global[layer]) modules[at + "self_attn.v_proj"] = {key_width, hidden};
    modules[at + "self_attn.o_proj"] = {hidden, query_width};
    add_mlp(at + "mlp.");
  }
  return modules;
}

AdapterTensors read_adapter(const fs::path& folder, const Config& config) {
  require_files(folder);
  const AdapterConfig settings(Field::read(folder / kAdapterConfigFile));
  const RawTensors tensors = read_safetensors(folder / kAdapterWeightsFile);
  if (tensors.count() == 0) damaged(folder / kAdapterWeightsFile, "it has no tensor");

  AdapterTensors adapter;
  for (const auto& [name, shape] : adaptable_modules(config)) {
    for (const Stack& stack : stacks_of(config)) {
      const std::string module = fmt::format("{}{}", stack.root, name);
      const std::string name_of_a = fmt::format("{}{}{}", kPeftPrefix, module, kSuffixOfA);
      const std::string name_of_b = fmt::format("{}{}{}", kPeftPrefix, module, kSuffixOfB);
      const bool can_run = stack.is_decoder || name.starts_with("layers.");  // the encoder has no self-conditioning
      if (!can_run || (!tensors.contains(name_of_a) && !tensors.contains(name_of_b))) continue;

      const int rank = settings.rank_of(module);
      const auto delta = std::make_shared<const LowRankDelta>(
          LowRankDelta{factor_of(tensors.take(name_of_a), {rank, shape.inputs}, 1),
                       factor_of(tensors.take(name_of_b), {shape.outputs, rank}, settings.scale_of(module))});
      const auto add_to = [&](AdapterTensors::Deltas& deltas) {
        if (!deltas.emplace(name, delta).second) tensors.take(name_of_a).refuse("adapts a module for the second time");
      };
      if (stack.is_encoder) add_to(adapter.encoder);
      if (stack.is_decoder) add_to(adapter.decoder);
    }
  }
  if (const std::vector<std::string> left = tensors.untaken(); !left.empty()) refuse_tensor(tensors.take(left.front()));
  return adapter;
}

std::vector<AdapterTensors> read_adapters(const std::vector<Adapter>& adapters, const Config& config) {
  check_names(adapters);
  std::vector<AdapterTensors> tensors;
  tensors.reserve(adapters.size());
  for (const Adapter& adapter : adapters) tensors.push_back(read_adapter(adapter.folder, config));
  return tensors;
}

}  // namespace fresco
