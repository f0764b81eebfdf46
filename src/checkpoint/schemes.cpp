#include "checkpoint/schemes.h"

#include <fmt/format.h>

#include <algorithm>
#include <cstring>
#include <nlohmann/json.hpp>

#include "quant/rounding.h"
#include "quant/small_floats.h"

namespace fresco {
namespace {

constexpr std::string_view kSchemes =
    "plain bf16, f16 or f32, MLX affine, mxfp4, nvfp4 and mxfp8, compressed-tensors FP8, INT4, INT8 and NVFP4, "
    "ModelOpt NVFP4, and GGUF";

bool is_one_of(const Field& field, std::initializer_list<std::string_view> texts) {
  return field.is_text() && std::ranges::find(texts, field.text()) != texts.end();
}

std::string name_compressed_tensors(const Field& settings) {
  for (const auto* key : {"sparsity_config", "transform_config"}) {
    if (!settings[key].json().empty()) settings[key].refuse("checkpoints without it");
  }
  for (const auto& [name, group] : settings["config_groups"].members()) {
    const Field format = (group["format"].present() ? group : settings)["format"];
    if (!is_one_of(format, {"float-quantized", "pack-quantized", "nvfp4-pack-quantized"})) format.refuse(kSchemes);
    group["weights"]["symmetric"].expect_flag(true);
    if (const Field strategy = group["weights"]["strategy"]; is_one_of(strategy, {"block"})) {
      strategy.refuse("scales for each tensor, channel or group");
    }
  }
  return "compressed-tensors " + settings["format"].text();
}

/// A tensor of scales or offsets, in any float type, read as float32.
class Numbers {
 public:
  explicit Numbers(const RawTensor& tensor)
      : Numbers(tensor, tensor.dtype == "F8_E4M3" ? NumberType::e4m3 : tensor.number_type()) {}
  Numbers(const RawTensor& tensor, NumberType type) : type_(type), bytes_(tensor.bytes) {}

  [[nodiscard]] float at(int index) const { return load_number(type_, bytes_.get(), index); }
  void read_row(int row, std::span<float> out) const { load_numbers(type_, bytes_.get(), row * out.size(), out); }

 private:
  NumberType type_;
  std::shared_ptr<const char> bytes_;
};

constexpr int kMxGroup = kMxfp4.group;

/// Turns a row of MXFP8 into FP8 with one scale. All the scales are powers of two, so only exponents change. That is
/// exact for every value above 2^-13 of the row's largest.
void fold_into_row_scale(const Numbers& group_scales, int row, EncodedRow& out) {
  thread_local std::vector<float> values;
  values.resize(out.columns);
  out.decode(values);
  const int groups = out.columns / kMxGroup;
  for (int group = 0; group < groups; ++group) {
    const float scale = group_scales.at(row * groups + group);
    for (float& value : std::span(values).subspan(area(group, kMxGroup), kMxGroup)) value *= scale;
  }
  if (const float peak = peak_of(values); peak != 0) out.row_scale = power_of_two_scale(peak, kLargestE4m3);
  std::ranges::transform(values, out.codes.begin(),
                         [scale = out.row_scale](float value) { return to_e4m3(value / scale); });
}

/// The tensors of one linear layer.
class Module {
 public:
  Module(const RawTensors& tensors, std::string name, Shape shape)
      : tensors_(tensors), name_(std::move(name)), shape_(std::move(shape)) {}

  [[nodiscard]] bool exists() const { return has("weight") || has("weight_packed"); }

  [[nodiscard]] Matrix read() const {
    for (const auto* part :
         {"weight_zero_point", "weight_g_idx", "weight_scale_inv", "pre_quant_scale", "qweight", "global_scale"}) {
      if (has(part)) take(part).refuse(fmt::format("is of another scheme; fresco supports {}", kSchemes));
    }
    // These are marked as used and not read: activations are quantised dynamically, and the config gives the shapes.
    for (const auto* part : {"input_scale", "input_global_scale", "weight_shape"}) {
      if (has(part)) take(part);
    }
    if (has("scales")) return take("scales").dtype == "U8" ? mlx_floats() : mlx_affine();
    if (has("weight_scale_2")) return nvfp4(take("weight"), scalar("weight_scale_2"));
    if (has("weight_global_scale")) return nvfp4(take("weight_packed"), 1 / scalar("weight_global_scale"));
    if (has("weight_packed")) return symmetric_integers();
    return has("weight_scale") ? fp8() : take("weight").plain_matrix(shape_);
  }

 private:
  [[nodiscard]] bool has(const char* part) const { return tensors_.contains(name_ + "." + part); }
  const RawTensor& take(const char* part) const { return tensors_.take(name_ + "." + part); }  // NOLINT(*-nodiscard)
  [[nodiscard]] int columns() const { return static_cast<int>(shape_.back()); }

  [[nodiscard]] Shape with_columns(int count) const {
    Shape shape = shape_;
    shape.back() = count;
    return shape;
  }

  [[nodiscard]] float scalar(const char* part) const {
    const RawTensor& tensor = take(part);
    if (!tensor.shape.empty()) tensor.expect_shape({1});
    return Numbers(tensor).at(0);
  }

  [[nodiscard]] Numbers group_numbers(const char* part, Encoding encoding) const {
    take(part).expect_shape(with_columns(encoding.groups(columns())));
    return Numbers(take(part));
  }

  /// Works out the bits, one of `widths`, and the group size from the shapes of the packed words and of the scales.
  [[nodiscard]] Encoding affine_encoding(const RawTensor& words, const RawTensor& scales,
                                         std::initializer_list<int> widths) const {
    constexpr int kWordBits = 32;
    constexpr int kSmallestGroup = 16;
    const auto shape_for = [&](int bits) { return with_columns(columns() * bits / kWordBits); };
    const auto* bits = std::ranges::find_if(widths, [&](int each) { return words.shape == shape_for(each); });
    // If no width fits, the refusal gives the shape for 4 bits, which is the usual width.
    if (bits == widths.end() || columns() % kWordBits != 0) words.expect_shape(shape_for(4));
    for (int group = kSmallestGroup; columns() % group == 0; group *= 2) {
      if (scales.shape == with_columns(columns() / group) && bits != widths.end()) return affine(*bits, group);
    }
    scales.refuse("has no scale for each group; fresco supports groups of a power of two, from 16");
  }

  /// Every scheme packs its codes as fresco does, so they are copied. Only the scales differ.
  template <class ReadScales>
  [[nodiscard]] Matrix matrix(const RawTensor& codes, Encoding encoding, const ReadScales& read_scales) const {
    return {rows_of(shape_), columns(), encoding, [bytes = codes.bytes, read_scales](int row, EncodedRow& out) {
              std::memcpy(out.codes.data(), bytes.get() + row * out.codes.size(), out.codes.size());
              read_scales(row, out);
            }};
  }

  [[nodiscard]] Matrix mlx_affine() const {
    take("weight").expect_dtype("U32");
    const Encoding encoding = affine_encoding(take("weight"), take("scales"), {2, 3, 4, 5, 6, 8});
    const Numbers scales = group_numbers("scales", encoding);
    const Numbers offsets = group_numbers("biases", encoding);
    return matrix(take("weight"), encoding, [scales, offsets](int row, EncodedRow& out) {
      scales.read_row(row, out.scales);
      offsets.read_row(row, out.offsets);
    });
  }

  /// MLX stores these scales as plain bytes. They are e4m3 for groups of 16, and e8m0 for groups of 32.
  [[nodiscard]] Matrix mlx_floats() const {
    const RawTensor& words = take("weight");
    words.expect_dtype("U32");
    const Encoding sizes = affine_encoding(words, take("scales"), {4, 8});
    const Numbers scales(take("scales"), sizes.group == kNvfp4.group ? NumberType::e4m3 : NumberType::e8m0);
    if (sizes == affine(8, kMxGroup)) {
      return matrix(words, kFp8, [scales](int row, EncodedRow& out) { fold_into_row_scale(scales, row, out); });
    }
    if (sizes.bits != 4 || sizes.group > kMxGroup) words.refuse("is none of mxfp4, nvfp4 and mxfp8; quantise it again");
    return matrix(words, sizes.group == kMxGroup ? kMxfp4 : kNvfp4,
                  [scales](int row, EncodedRow& out) { scales.read_row(row, out.scales); });
  }

  [[nodiscard]] Matrix symmetric_integers() const {
    take("weight_packed").expect_dtype("I32");
    const Encoding encoding = affine_encoding(take("weight_packed"), take("weight_scale"), {4, 8});
    const Numbers scales = group_numbers("weight_scale", encoding);
    const auto zero = static_cast<float>(1 << (encoding.bits - 1));  // the code that means 0
    return matrix(take("weight_packed"), encoding, [scales, zero](int row, EncodedRow& out) {
      scales.read_row(row, out.scales);
      std::ranges::transform(out.scales, out.offsets.begin(), [&](float scale) { return -zero * scale; });
    });
  }

  [[nodiscard]] Matrix fp8() const {
    take("weight").expect_dtype("F8_E4M3");
    take("weight").expect_shape(shape_);
    const RawTensor& scale = take("weight_scale");
    const bool shared = scale.shape.empty() || scale.shape == Shape{1};
    if (!shared) scale.expect_shape(with_columns(1));
    return matrix(take("weight"), kFp8, [shared, scales = Numbers(scale)](int row, EncodedRow& out) {
      out.row_scale = scales.at(shared ? 0 : row);
    });
  }

  [[nodiscard]] Matrix nvfp4(const RawTensor& codes, float tensor_scale) const {
    if (columns() % kNvfp4.group != 0) codes.refuse("has rows that are no whole groups of 16; quantise it again");
    codes.expect_dtype("U8");
    codes.expect_shape(with_columns(columns() / 2));
    take("weight_scale").expect_dtype("F8_E4M3");
    const Numbers scales = group_numbers("weight_scale", kNvfp4);
    return matrix(codes, kNvfp4, [tensor_scale, scales](int row, EncodedRow& out) {
      scales.read_row(row, out.scales);
      out.row_scale = tensor_scale;
    });
  }

  const RawTensors& tensors_;
  std::string name_;
  Shape shape_;
};

/// MLX's Gemma 4 keeps the gates of all experts in one module, and their up projections in another. This
/// interleaves them expert by expert, as in Google's `gate_up_proj`.
Matrix read_switch_glu(const RawTensors& tensors, const std::string& at, bool gate_up, Shape shape) {
  if (!gate_up) return Module(tensors, at + "down_proj", shape).read();
  shape[1] /= 2;
  const auto width = static_cast<int>(shape[1]);
  const Matrix halves =
      Matrix::stack({Module(tensors, at + "gate_proj", shape).read(), Module(tensors, at + "up_proj", shape).read()});
  return {halves.rows(), halves.columns(), halves.encoding(), [halves, width](int row, EncodedRow& out) {
            const int expert = row / (2 * width);
            const bool is_up = row / width % 2 == 1;
            const int half_start = is_up ? halves.rows() / 2 : 0;
            halves.read(half_start + expert * width + row % width, out);
          }};
}

}  // namespace

std::string name_modelopt_scheme(const Field& settings) {
  if (!is_one_of(settings["quant_algo"], {"NVFP4"})) settings["quant_algo"].refuse(kSchemes);
  return "ModelOpt NVFP4";
}

std::string name_scheme(const Field& config) {
  if (const Field mlx = config["quantization"]; mlx.present()) {
    if (is_one_of(mlx["mode"], {"mxfp4", "nvfp4", "mxfp8"})) return "MLX " + mlx["mode"].text();
    if (mlx["mode"].present() && !is_one_of(mlx["mode"], {"affine"})) mlx["mode"].refuse(kSchemes);
    return fmt::format("MLX {}-bit", mlx["bits"].integer(2, 8));
  }
  if (const Field settings = config["quantization_config"]; settings.present()) {
    if (is_one_of(settings["quant_method"], {"compressed-tensors"})) return name_compressed_tensors(settings);
    if (is_one_of(settings["quant_method"], {"modelopt"})) return name_modelopt_scheme(settings);
    settings["quant_method"].refuse(kSchemes);
  }
  return kPlainLayout;
}

std::string module_of(const std::string& name) {
  return name.ends_with(".weight") ? name.substr(0, name.rfind('.')) : name;
}

std::vector<std::string> expert_modules(const std::string& name, const Shape& shape) {
  std::vector<std::string> modules;
  if (!is_experts(name)) return modules;
  for (int expert = 0; expert < shape.front(); ++expert) {
    const std::string at = fmt::format("{}.{}.", name.substr(0, name.rfind('.')), expert);
    if (name.ends_with("gate_up_proj")) {
      modules.insert(modules.end(), {at + "gate_proj", at + "up_proj"});
    } else {
      modules.push_back(at + "down_proj");
    }
  }
  return modules;
}

Matrix read_matrix(const RawTensors& tensors, const std::string& name, const Shape& shape) {
  // Google's own fused experts and tables have no `.weight`, and are never quantised under that name.
  if (name == module_of(name) && tensors.contains(name)) return tensors.take(name).plain_matrix(shape);
  if (const std::string at = name.substr(0, name.rfind('.')) + ".switch_glu.";
      tensors.contains(at + "down_proj.weight")) {
    return read_switch_glu(tensors, at, name.ends_with("gate_up_proj"), shape);
  }
  const std::vector<std::string> names = expert_modules(name, shape);
  if (names.empty() || !Module(tensors, names.front(), {}).exists())
    return Module(tensors, module_of(name), shape).read();
  // Each expert has modules of its own.
  const Shape part_shape{rows_of(shape) / std::ssize(names), shape.back()};
  std::vector<Matrix> parts;
  parts.reserve(names.size());
  for (const std::string& part : names) parts.push_back(Module(tensors, part, part_shape).read());
  return Matrix::stack(std::move(parts));
}

}  // namespace fresco
