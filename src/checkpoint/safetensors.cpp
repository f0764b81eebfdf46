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

constexpr auto kElementBytes = std::to_array<std::pair<std::string_view, int>>({{"BOOL", 1},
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
                                                                                {"F64", 8}});

struct Extent {
  std::int64_t begin;
  std::int64_t end;
  std::string name;

  auto operator<=>(const Extent&) const = default;
};

[[noreturn]] void damaged(const std::filesystem::path& file, std::string_view problem) {
  fail(ErrorKind::checkpoint, "{} is damaged: {}; download it again", file.string(), problem);
}

/// The bytes that a tensor of this type and shape takes.
std::int64_t stored_bytes(const std::string& name, const RawTensor& tensor) {
  const auto* type = std::ranges::find(kElementBytes, tensor.dtype, [](const auto& entry) { return entry.first; });
  if (type == kElementBytes.end()) {
    damaged(tensor.file, fmt::format("tensor {} has the unknown dtype {:.20}", name, tensor.dtype));
  }
  std::int64_t bytes = type->second;
  for (const std::int64_t size : tensor.shape) {
    if (size != 0 && bytes > kLargest / size) {
      damaged(tensor.file, fmt::format("the shape of tensor {} overflows", name));
    }
    bytes *= size;
  }
  return bytes;
}

Extent read_extent(const std::string& name, const Field& entry, const RawTensor& tensor, std::int64_t data_bytes) {
  const std::vector<Field> offsets = entry["data_offsets"].items();
  if (offsets.size() != 2) entry["data_offsets"].refuse("a list of 2");
  Extent extent{offsets[0].integer64(0, kLargest), offsets[1].integer64(0, kLargest), name};
  if (extent.end < extent.begin) damaged(tensor.file, fmt::format("the offsets of tensor {} are reversed", name));
  if (extent.end > data_bytes) damaged(tensor.file, fmt::format("it ends before tensor {} does", name));
  if (const std::int64_t needed = stored_bytes(name, tensor); extent.end - extent.begin != needed) {
    damaged(tensor.file,
            fmt::format("tensor {} has {} bytes, but its shape needs {}", name, extent.end - extent.begin, needed));
  }
  return extent;
}

}  // namespace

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

  RawTensors tensors;
  std::vector<Extent> extents;
  for (const auto& [name, entry] : Field::parse(bytes.substr(sizeof header_bytes, header_bytes), file).members()) {
    if (name == "__metadata__") continue;
    RawTensor tensor{.file = file, .dtype = entry["dtype"].text()};
    for (const Field& size : entry["shape"].items()) tensor.shape.push_back(size.integer64(0, kLargest));
    extents.push_back(read_extent(name, entry, tensor, static_cast<std::int64_t>(bytes.size() - data_start)));
    tensor.bytes = mapping.share(data_start + extents.back().begin);
    tensors.emplace(name, std::move(tensor));
  }

  std::ranges::sort(extents);
  const auto overlap = std::ranges::adjacent_find(extents, [](auto& a, auto& b) { return b.begin < a.end; });
  if (overlap != extents.end()) {
    damaged(file, fmt::format("tensors {} and {} overlap", overlap[0].name, overlap[1].name));
  }
  return tensors;
}

RawTensors read_safetensors_folder(const std::filesystem::path& folder) {
  const std::filesystem::path single = folder / "model.safetensors";
  const std::filesystem::path index = folder / "model.safetensors.index.json";
  if (std::filesystem::exists(single) || !std::filesystem::exists(index)) return read_safetensors(single);

  RawTensors tensors;
  std::map<std::string, RawTensors> shards;
  for (const auto& [name, place] : Field::read(index)["weight_map"].members()) {
    const std::string shard = place.text();
    if (shard.find_first_of(std::string_view("/\0", 2)) != std::string::npos || !shard.ends_with(".safetensors")) {
      place.refuse("the name of a .safetensors file in the model's own folder");
    }
    if (!shards.contains(shard)) shards[shard] = read_safetensors(folder / shard);
    const auto tensor = shards[shard].find(name);
    if (tensor == shards[shard].end()) {
      damaged(folder / shard, fmt::format("it lacks tensor {}, which the index places there", name));
    }
    tensors.insert(*tensor);
  }
  return tensors;
}

}  // namespace fresco
