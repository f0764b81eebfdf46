#include "checkpoint/writer.h"

#include <algorithm>
#include <nlohmann/json.hpp>

#include "base/descriptor.h"
#include "base/json.h"
#include "checkpoint/safetensors.h"
#include "checkpoint/schemes.h"
#include "quant/small_floats.h"

namespace fresco {
namespace {

using nlohmann::json;

constexpr int kTaskRows = 64;
constexpr std::size_t kDataAlignment = 8;

template <class T>
void append_value(T value, std::string& out) {
  out.append(reinterpret_cast<const char*>(&value), sizeof value);
}

void append_codes(const EncodedRow& row, std::string& out) { out.append(row.codes.begin(), row.codes.end()); }

void append_row_scale(const EncodedRow& row, std::string& out) { append_value(to_bf16(row.row_scale), out); }

void append_inverse_row_scale(const EncodedRow& row, std::string& out) { append_value(1 / row.row_scale, out); }

template <auto Member, auto Round>
void append_groups(const EncodedRow& row, std::string& out) {
  for (const float value : row.*Member) append_value(Round(value), out);
}

bool is_saved_as_mlx(Encoding encoding) { return encoding.kind == Encoding::Kind::affine; }

/// For FP8 or NVFP4.
json compressed_tensors_group(Encoding encoding, const char* targets) {
  json weights = {{"num_bits", encoding.bits}, {"type", "float"}, {"symmetric", true}, {"dynamic", false}};
  json inputs = weights;
  inputs.update({{"strategy", "token"}, {"dynamic", true}});
  weights.update(encoding == kFp8 ? json{{"strategy", "channel"}}
                                  : json{{"strategy", "tensor_group"}, {"group_size", encoding.group}});
  return {{"targets", json::array({targets})},
          {"format", encoding == kFp8 ? "float-quantized" : "nvfp4-pack-quantized"},
          {"weights", weights},
          {"input_activations", encoding == kFp8 ? inputs : json()}};
}

json compressed_tensors_settings(const Recipe& recipe) {
  json groups = {{"group_0", compressed_tensors_group(recipe.dense, "Linear")}};
  if (recipe.experts != recipe.dense)
    groups["group_1"] = compressed_tensors_group(recipe.experts, R"(re:.*\.experts\..*)");
  return {{"quant_method", "compressed-tensors"},
          {"quantization_status", "compressed"},
          {"format", groups.size() > 1 ? json("mixed-precision") : groups["group_0"]["format"]},
          {"config_groups", groups},
          {"ignore", {"lm_head", "re:.*router.*", "re:.*vision.*"}}};
}

}  // namespace

Matrix CheckpointWriter::matrix(const std::string& name, const Shape& shape) const {
  Matrix whole = source_.matrix(name, shape);
  const std::vector<std::string> experts = expert_modules(name, shape);
  if (experts.empty() || is_saved_as_mlx(whole.encoding())) {
    add(name, shape, whole);
    return whole;
  }
  // compressed-tensors has modules for each expert, while MLX keeps them fused.
  const int rows = whole.rows() / static_cast<int>(experts.size());
  for (int i = 0; i < std::ssize(experts); ++i)
    add(experts[i], {rows, whole.columns()}, whole.some_rows(i * rows, rows));
  return whole;
}

// A vector is saved as bf16 if that loses nothing, and otherwise as float32.
std::vector<float> CheckpointWriter::vector(const std::string& name, int size) const {
  std::vector<float> values = source_.vector(name, size);
  const bool fits_bf16 = std::ranges::all_of(values, [](float value) { return to_float(to_bf16(value)) == value; });
  const auto append = [=](const EncodedRow& /*row*/, std::string& out) {
    for (const float value : values) {
      if (fits_bf16) {
        append_value(to_bf16(value), out);
      } else {
        append_value(value, out);
      }
    }
  };
  // The module has one empty row, so that `append` is called once.
  const Matrix one_row(1, 0, kBf16, [](int /*row*/, EncodedRow& /*out*/) {});
  const RawTensor tensor{.name = name, .dtype = fits_bf16 ? "BF16" : "F32", .shape = {size}};
  modules_.push_back({name, one_row, {{tensor, append}}});
  return values;
}

void CheckpointWriter::add(const std::string& name, const Shape& shape, const Matrix& rows) const {
  Module& module = modules_.emplace_back(Module{module_of(name), rows});
  const auto add_part = [&](const std::string& part_name, const char* dtype, const Shape& part_shape,
                            const auto& append) {
    module.parts.push_back({{.name = part_name, .dtype = dtype, .shape = part_shape}, append});
  };
  const auto with_columns = [&](int columns) {
    Shape changed = shape;
    changed.back() = columns;
    return changed;
  };
  const std::string& at = module.name;
  const int code_bytes = rows.encoding().code_bytes(rows.columns());
  const Shape by_group = with_columns(rows.encoding().groups(rows.columns()));
  switch (rows.encoding().kind) {
    case Encoding::Kind::bf16:
      add_part(name, "BF16", shape, append_codes);
      break;
    case Encoding::Kind::fp8:
      add_part(at + ".weight", "F8_E4M3", shape, append_codes);
      add_part(at + ".weight_scale", "BF16", with_columns(1), append_row_scale);
      break;
    case Encoding::Kind::centred:
      throw std::logic_error("no recipe has this encoding");
    case Encoding::Kind::table:  // Of those, recipes have only NVFP4.
      add_part(at + ".weight_packed", "U8", with_columns(code_bytes), append_codes);
      add_part(at + ".weight_scale", "F8_E4M3", by_group, append_groups<&EncodedRow::scales, to_e4m3>);
      add_part(at + ".weight_global_scale", "F32", {1}, append_inverse_row_scale);
      break;
    case Encoding::Kind::affine:
      add_part(at + ".weight", "U32", with_columns(code_bytes / 4), append_codes);
      add_part(at + ".scales", "BF16", by_group, append_groups<&EncodedRow::scales, to_bf16>);
      add_part(at + ".biases", "BF16", by_group, append_groups<&EncodedRow::offsets, to_bf16>);
      break;
  }
}

std::string CheckpointWriter::header() const {
  json entries = {{"__metadata__", {{"format", is_saved_as_mlx(recipe_.experts) ? "mlx" : "pt"}}}};
  std::int64_t offset = 0;
  for (const Module& module : modules_) {
    for (const auto& [tensor, append] : module.parts) {
      const std::int64_t end = offset + safetensors_bytes(tensor);
      entries[tensor.name] = {{"dtype", tensor.dtype}, {"shape", tensor.shape}, {"data_offsets", {offset, end}}};
      offset = end;
    }
  }
  std::string text = entries.dump();
  text.resize(round_up(text.size(), kDataAlignment), ' ');
  std::string length;
  append_value(std::uint64_t{text.size()}, length);
  return length + text;
}

std::string CheckpointWriter::config(const std::filesystem::path& original) const {
  json root = Field::read(original / "config.json").json();
  if (!is_saved_as_mlx(recipe_.experts)) {
    root["quantization_config"] = compressed_tensors_settings(recipe_);
    return root.dump(2) + "\n";
  }
  const auto describe = [](Encoding encoding) { return json{{"group_size", encoding.group}, {"bits", encoding.bits}}; };
  json settings = describe(recipe_.experts);
  settings["mode"] = "affine";
  for (const Module& module : modules_) {
    const Encoding encoding = module.rows.encoding();
    if (encoding != kBf16 && encoding != recipe_.experts) settings[module.name] = describe(encoding);
  }
  root["quantization"] = root["quantization_config"] = settings;
  return root.dump(2) + "\n";
}

void CheckpointWriter::write(const std::filesystem::path& original, const std::filesystem::path& folder,
                             ThreadPool& pool, const std::function<void(std::size_t, std::size_t)>& progress) const {
  const std::string start = header();
  std::size_t total = start.size();
  for (const Module& module : modules_) {
    for (const Part& part : module.parts) total += safetensors_bytes(part.tensor);
  }
  require_space(folder, total);
  const Descriptor file(folder / "model.safetensors");
  file.allocate(total);
  file.write_at(0, start);

  std::size_t offset = start.size();
  std::vector<std::vector<std::string>> pieces;  // [task][part], of one module
  for (const Module& module : modules_) {
    pieces.assign(ceil_div(module.rows.rows(), kTaskRows), std::vector<std::string>(module.parts.size()));
    pool.for_each(static_cast<int>(pieces.size()), [&](int task) {
      EncodedRow row;
      const int end = std::min((task + 1) * kTaskRows, module.rows.rows());
      for (int index = task * kTaskRows; index < end; ++index) {
        module.rows.read(index, row);
        for (std::size_t i = 0; i < module.parts.size(); ++i) {
          if (index < rows_of(module.parts[i].tensor.shape)) module.parts[i].append(row, pieces[task][i]);
        }
      }
    });
    for (std::size_t i = 0; i < module.parts.size(); ++i) {
      for (const auto& piece : pieces) {
        file.write_at(offset, piece[i]);
        offset += piece[i].size();
      }
    }
    progress(offset, total);
  }
  file.flush();

  for (const auto* name : {"generation_config.json", "processor_config.json", "tokenizer.json", "tokenizer_config.json",
                           "chat_template.jinja"}) {
    if (std::filesystem::exists(original / name)) std::filesystem::copy_file(original / name, folder / name);
  }
  const Descriptor settings(folder / "config.json");
  settings.write_at(0, config(original));
  settings.flush();
}

}  // namespace fresco
