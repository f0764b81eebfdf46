#include "server/flag_names.h"

#include <array>
#include <string_view>
#include <utility>

#include "base/text.h"

namespace fresco::server {
namespace {

constexpr auto kFlags = std::to_array<std::pair<std::string_view, std::string_view>>({
    {"`adapters`", "--lora"},
    {"`canvas`", "--canvas"},
    {"`context_tokens`", "--ctx-size"},
    {"`cuda_kernels`", "--cuda-kernels"},
    {"`experts_changing`", "--experts-changing"},
    {"`experts_touched`", "--experts-touched"},
    {"`freeze_rows`", "--diffusion-freeze-rows"},
    {"`gpu_memory_bytes`", "--gpu-memory"},
    {"`image_tokens`", "--image-tokens"},
    {"`max_image_bytes`", "--max-image-payload-size"},
    {"`max_images`", "--max-images"},
    {"`offload_layers`", "--offload-layers"},
    {"`parallel`", "--parallel"},
    {"`prompt_tokens`", "--prompt-tokens"},
    {"`quantize`", "--quantize"},
    {"`request_memory_bytes`", "--request-memory"},
    {"`tensor_parallel`", "--tensor-parallel"},
    {"`threads`", "--threads"},
    {"`vision = false`", "--no-vision"},
    {"`vulkan_kernels`", "--vulkan-kernels"},
});

}  // namespace

std::string with_flag_names(std::string message) {
  for (const auto& [field, flag] : kFlags) message = replace_all(message, field, flag);
  return message;
}

}  // namespace fresco::server
