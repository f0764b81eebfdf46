#include "benchmark/layouts.h"

#include <algorithm>
#include <array>

namespace fresco {
namespace {

constexpr Layout::Mlp both(Encoding encoding) { return {encoding, encoding}; }

// Q4_K_M's down projections are Q5_0 in about half of the layers, and Q8_0 in the others. Its few Q6_K matrices are
// left out.
constexpr Layout::Mlp kQ4KM{affine(4, 32), affine(5, 32), affine(8, 32)};

constexpr std::array kLayouts{
    Layout{"google", both(kBf16), both(kBf16), kBf16, both(kBf16)},
    Layout{"fp8-dynamic", both(kFp8), both(kFp8), kFp8, both(kBf16)},
    Layout{"mlx-8bit", both(affine(8)), both(affine(8)), affine(8), both(affine(8))},
    Layout{"mlx-4bit", both(affine(4)), both(affine(8)), affine(8), both(affine(4))},
    Layout{"awq", both(affine(4, 32)), both(kBf16), affine(4, 32), both(kBf16)},
    Layout{"nvfp4-nvidia", both(kNvfp4), both(kBf16), kBf16, both(kBf16)},
    Layout{"nvfp4-redhat", both(kNvfp4), both(kNvfp4), kBf16, both(kBf16)},
    Layout{"gguf-q8_0", both(affine(8, 32)), both(affine(8, 32)), affine(8, 32), both(affine(8, 32))},
    Layout{"gguf-q4_k_m", kQ4KM, kQ4KM, affine(4, 32), kQ4KM},
};

}  // namespace

std::span<const Layout> published_layouts() { return kLayouts; }

Encoding Layout::encoding_of(std::string_view tensor) const {
  const auto has = [&](std::string_view part) { return tensor.find(part) != std::string_view::npos; };
  const bool is_in_odd_layer = std::ranges::any_of(std::array{"1.", "3.", "5.", "7.", "9."}, has);
  const auto of = [&](const Mlp& mlp) {
    if (!has("down_proj")) return mlp.gate_up;
    return is_in_odd_layer ? mlp.down_in_odd_layers : mlp.down;
  };
  if (stays_bf16(tensor)) return kBf16;
  if (is_experts(tensor)) return of(experts);
  if (has(".self_attn.")) return attention;
  return of(has(".self_conditioning.") ? self_conditioning : dense);
}

Matrix TensorsInLayout::matrix(const std::string& name, const Shape& shape) const {
  const int experts = is_experts(name) ? static_cast<int>(shape.front()) : 1;
  return source_.matrix(name, shape).recoded(layout_.encoding_of(name), experts);
}

}  // namespace fresco
