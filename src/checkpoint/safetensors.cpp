#include "checkpoint/safetensors.h"

#include <algorithm>
#include <array>
#include <cstring>
#include <limits>

#include "base/error.h"
#include "base/json.h"
#include "base/mapped_file.h"

namespace fresco {
namespace {

constexpr std::int64_t kLargest = std::numeric_limits<std::int64_t>::max();

constexpr auto kElementBytes = std::to_array<std::pair<std::string_view, int>>({
    {"BOOL", 1},
    {"U8", 1},
    {"I8", 1},
    {"F8_E4M3", 1},
    {"F8_E5M2", 1},
    {"I16", 2},
    {"U16", 2},
    {"F16", 2},
    {"BF16", 2},
    {"I32", 4},
    {"U32", 4},
    {"F32", 4},
    {"I64", 8},
    {"U64", 8},
    {"F64", 8},
});

/// Checks the tensor's size, and gives its offset in the file's data.
std::int64_t read_offset(const Field& entry, const RawTensor& tensor, std::int64_t data_bytes) {
  const std::vector<Field> offsets = entry["data_offsets"].items();
  if (offsets.size() != 2) entry["data_offsets"].refuse("a list of 2");
  const std::int64_t begin = offsets[0].integer64(0, kLargest);
  const std::int64_t end = offsets[1].integer64(0, kLargest);
  if (end < begin) damaged(tensor.file, fmt::format("the offsets of tensor {} are reversed", tensor.name));
  if (end > data_bytes) damaged(tensor.file, fmt::format("it ends before tensor {} does", tensor.name));
  if (const std::int64_t needed = safetensors_bytes(tensor); end - begin != needed) {
    damaged(tensor.file,
            fmt::format("tensor {} has {} bytes, but its shape needs {}", tensor.name, end - begin, needed));
  }
  return begin;
}

}  // namespace

std::int64_t safetensors_bytes(const RawTensor& tensor) {
  const auto* type = std::ranges::find(kElementBytes, tensor.dtype, [](const auto& entry) { return entry.first; });
  if (type == kElementBytes.end()) {
    damaged(tensor.file, fmt::format("tensor {} has the unknown dtype {:.20}", tensor.name, tensor.dtype));
  }
  return checked_size(tensor, type->second);
}

RawTensors read_safetensors(const std::filesystem::path& file) {
  const MappedFile mapping(file);
  const std::string_view bytes = mapping.bytes();
  std::uint64_t header_bytes = 0;
  if (bytes.size() < sizeof header_bytes) damaged(file, "it ends before its header");
  std::memcpy(&header_bytes, bytes.data(), sizeof header_bytes);
  if (header_bytes > bytes.size() - sizeof header_bytes) {
    damaged(file, fmt::format("its header of {} bytes is longer than the file", header_bytes));
  }
  const std::size_t data_start = sizeof header_bytes + header_bytes;
  const auto data_bytes = static_cast<std::int64_t>(bytes.size() - data_start);

  RawTensors tensors(file);
  for (const auto& [name, entry] : Field::parse(bytes.substr(sizeof header_bytes, header_bytes), file).members()) {
    if (name == "__metadata__") continue;
    RawTensor tensor{.name = name, .file = file, .dtype = entry["dtype"].text()};
    for (const Field& size : entry["shape"].items()) tensor.shape.push_back(size.integer64(0, kLargest));
    tensor.bytes = mapping.share(data_start + read_offset(entry, tensor, data_bytes));
    tensor.size_bytes = safetensors_bytes(tensor);
    tensors.add(std::move(tensor));
  }
  tensors.check_apart();
  return tensors;
}

RawTensors read_safetensors_folder(const std::filesystem::path& folder) {
  const std::filesystem::path single = folder / "model.safetensors";
  const std::filesystem::path index = folder / "model.safetensors.index.json";
  if (std::filesystem::exists(single) || !std::filesystem::exists(index)) return read_safetensors(single);

  RawTensors tensors(folder);
  std::map<std::string, RawTensors> shards;
  for (const auto& [name, place] : Field::read(index)["weight_map"].members()) {
    const std::string shard = place.text();
    const bool is_file_name = shard.find('/') == std::string::npos && shard.find('\0') == std::string::npos;
    if (!is_file_name || !shard.ends_with(".safetensors")) {
      place.refuse("the name of a .safetensors file in the model's own folder");
    }
    if (!shards.contains(shard)) shards.emplace(shard, read_safetensors(folder / shard));
    if (!shards.at(shard).contains(name)) {
      damaged(folder / shard, fmt::format("it lacks tensor {}, which the index places there", name));
    }
    tensors.add(shards.at(shard).take(name));
  }
  return tensors;
}

}  // namespace fresco
