#include "cli/llama_flags.h"

#include <algorithm>
#include <array>
#include <ranges>

namespace fresco::cli {
namespace {

struct Advice {
  std::string_view flags;  ///< With spaces between them.
  std::string_view instead;
};

constexpr auto kAdvice = std::to_array<Advice>({
    {"-hf -hfr --hf-repo", "give the repository to -m, as owner/name or owner/name:QUANT"},
    {"-hff --hf-file", "name the file by its ending, as in -m owner/name:Q4_K_M"},
    {"-hft --hf-token", "set HF_TOKEN"},
    {"-mu --model-url -dr --docker-repo", "give -m a path, or a name on Hugging Face"},
    {"-cl --cache-list", "run `fresco list`"},
    {"-ngl --gpu-layers --n-gpu-layers",
     "leave it out, as fresco puts all that fits on the card; --device cpu uses none"},
    {"-fit --fit -fitt --fit-target",
     "leave it out, as fresco always fits the card; --gpu-memory limits what it takes"},
    {"-cmoe --cpu-moe -ncmoe --n-cpu-moe -ot --override-tensor",
     "leave it out, as fresco offloads what does not fit; --offload-layers sets how much"},
    {"-dev -mg --main-gpu", "choose the card with --device cuda:N or vulkan:N"},
    {"-sm --split-mode -ts --tensor-split", "split the model with --tensor-parallel N"},
    {"-np", "use --parallel, which `fresco serve` takes"},
    {"-tb --threads-batch", "use --threads"},
    {"-fa --flash-attn", "leave it out, as fresco always uses flash attention"},
    {"-b --batch-size -ub --ubatch-size", "leave it out, as fresco sizes its batches to the device"},
    {"-ctk --cache-type-k -ctv --cache-type-v",
     "leave it out, as the KV cache is always bf16; --ctx-size makes it smaller"},
    {"--jinja", "leave it out, as fresco always applies the model's chat template"},
    {"--mmproj", "leave it out; for images, give -m a safetensors checkpoint"},
    {"--lora-scaled", "use --lora with PEFT's folder; lora_alpha in its adapter_config.json sets the scale"},
    {"--no-mmproj", "use --no-vision"},
    {"-sys --system-prompt", "use --system, which `fresco generate` and `fresco chat` take"},
    {"-cnv", "run `fresco chat`"},
});

}  // namespace

std::optional<std::string_view> instead_of_llama_flag(std::string_view flag) {
  const auto is_flag = [&](const auto& name) { return std::ranges::equal(name, flag); };
  for (const auto& [flags, instead] : kAdvice) {
    if (std::ranges::any_of(std::views::split(flags, ' '), is_flag)) return instead;
  }
  return {};
}

}  // namespace fresco::cli
