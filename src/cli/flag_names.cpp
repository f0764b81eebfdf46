#include "cli/flag_names.h"

#include <array>
#include <string_view>
#include <utility>

#include "base/text.h"

namespace fresco::cli {
namespace {

constexpr auto kFlags = std::to_array<std::pair<std::string_view, std::string_view>>({
    {"`canvas`", "--canvas"},
    {"`context_tokens`", "--ctx-size"},
    {"`cuda_kernels`", "--cuda-kernels"},
    {"`experts_touched`", "--experts-touched"},
    {"`gpu_memory_bytes`", "--gpu-memory"},
    {"`image_tokens`", "--image-tokens"},
    {"`offload_layers`", "--offload-layers"},
    {"`parallel`", "--parallel"},
    {"`prompt_tokens`", "--prompt-tokens"},
    {"`quantize`", "--quantize"},
    {"`tensor_parallel`", "--tensor-parallel"},
    {"`vision = false`", "--no-vision"},
});

}  // namespace

std::string with_flag_names(std::string message) {
  for (const auto& [field, flag] : kFlags) message = replace_all(message, field, flag);
  return message;
}

}  // namespace fresco::cli
