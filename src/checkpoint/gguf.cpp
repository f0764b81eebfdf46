#include "checkpoint/gguf.h"

#include <algorithm>
#include <cstring>
#include <nlohmann/json.hpp>

#include "base/error.h"
#include "base/limits.h"
#include "base/mapped_file.h"
#include "base/text.h"
#include "checkpoint/gguf_blocks.h"

namespace fresco {
namespace {

constexpr std::uint64_t kMaxEntries = 1U << 16U;             // of metadata, and of tensors
constexpr std::uint64_t kMaxValues = 8ULL * kMaxVocabulary;  // in all lists together
constexpr std::size_t kMaxHeaderBytes = 256U << 20U;
constexpr std::uint32_t kMaxRank = 4;
constexpr int kDefaultAlignment = 32;
constexpr int kMaxAlignment = 1 << 20;

// NOLINTNEXTLINE(performance-enum-size): the file stores it in 32 bits
enum class ValueType : std::uint32_t { u8, i8, u16, i16, u32, i32, f32, boolean, text, list, u64, i64, f64 };

class HeaderReader {
 public:
  HeaderReader(const std::filesystem::path& file, std::string_view bytes)
      : file_(file), bytes_(bytes.substr(0, kMaxHeaderBytes)) {}

  [[nodiscard]] std::size_t position() const { return position_; }

  std::string_view take(std::uint64_t count) {
    if (count > bytes_.size() - position_) damaged(file_, fmt::format("its header is cut off, in {}", place_));
    position_ += count;
    return bytes_.substr(position_ - count, count);
  }

  template <class T>
  T read() {
    T value;
    const std::string_view bytes = take(sizeof value);
    std::memcpy(&value, bytes.data(), bytes.size());
    return value;
  }

  std::uint64_t count(std::uint64_t most) {
    const auto count = read<std::uint64_t>();
    if (count > most) damaged(file_, fmt::format("its header claims {} entries, in {}", count, place_));
    return count;
  }

  /// Reads the name of a key or a tensor, and remembers it for error messages.
  std::string name() {
    std::string name(text());
    place_ = fmt::format("{:.100}", name);
    return name;
  }

  nlohmann::json value(ValueType type, bool in_list = false) {
    switch (type) {
        // clang-format off
      case ValueType::u8: return read<std::uint8_t>();
      case ValueType::i8: return read<std::int8_t>();
      case ValueType::u16: return read<std::uint16_t>();
      case ValueType::i16: return read<std::int16_t>();
      case ValueType::u32: return read<std::uint32_t>();
      case ValueType::i32: return read<std::int32_t>();
      case ValueType::u64: return read<std::uint64_t>();
      case ValueType::i64: return read<std::int64_t>();
      case ValueType::f32: return finite(read<float>());
      case ValueType::f64: return finite(read<double>());
      case ValueType::boolean: return read<std::uint8_t>() != 0;
      case ValueType::text: return text();
      case ValueType::list: if (!in_list) return list();
        // clang-format on
    }
    damaged(file_, fmt::format("{} has a value of an unknown type", place_));
  }

 private:
  static nlohmann::json finite(double number) {
    return std::isfinite(number) ? nlohmann::json(number) : nlohmann::json();
  }

  std::string_view text() {
    const std::string_view text = take(read<std::uint64_t>());
    if (!is_utf8(text)) damaged(file_, fmt::format("its header has text that is not UTF-8, in {}", place_));
    return text;
  }

  nlohmann::json list() {
    const auto type = read<ValueType>();
    const std::uint64_t length = count(values_left_);
    values_left_ -= length;
    auto list = nlohmann::json::array();
    for (std::uint64_t i = 0; i < length; ++i) list.push_back(value(type, true));
    return list;
  }

  const std::filesystem::path& file_;
  std::string_view bytes_;
  std::size_t position_ = 0;
  std::uint64_t values_left_ = kMaxValues;
  std::string place_ = "its start";  // where the reader is, for error messages
};

/// Returns the tensor, whose `bytes` are not yet set, and its offset in the file's data.
std::pair<RawTensor, std::uint64_t> read_entry(HeaderReader& header, const std::filesystem::path& file) {
  RawTensor tensor{.name = header.name(), .file = file};
  const auto rank = header.read<std::uint32_t>();
  if (rank < 1 || rank > kMaxRank) damaged(file, fmt::format("tensor {} has {} dimensions", tensor.name, rank));
  for (std::uint32_t axis = 0; axis < rank; ++axis) tensor.shape.push_back(header.read<std::int64_t>());
  std::ranges::reverse(tensor.shape);
  const BlockType& type = block_type(header.read<std::uint32_t>(), tensor);
  if (tensor.shape.back() % type.values != 0) {
    damaged(file, fmt::format("the rows of tensor {} are no whole blocks of {}", tensor.name, type.name));
  }
  tensor.dtype = type.name;
  tensor.size_bytes = checked_size(tensor, type.bytes) / type.values;
  return {std::move(tensor), header.read<std::uint64_t>()};
}

struct Header {
  Field metadata;
  std::vector<std::pair<RawTensor, std::uint64_t>> entries;
  std::size_t data_start;
};

Header read_header(const std::filesystem::path& file, std::string_view bytes) {
  HeaderReader header(file, bytes);
  if (header.take(4) != "GGUF") damaged(file, "it does not start as GGUF does");
  if (const auto version = header.read<std::uint32_t>(); version != 2 && version != 3) {
    fail(ErrorKind::checkpoint, "{} is GGUF version {}; fresco supports 2 and 3, little-endian", file.string(),
         version);
  }
  std::vector<std::pair<RawTensor, std::uint64_t>> entries(header.count(kMaxEntries));
  auto values = nlohmann::json::object();
  for (std::uint64_t left = header.count(kMaxEntries); left > 0; --left) {
    const std::string key = header.name();
    values[key] = header.value(header.read<ValueType>());
  }
  for (auto& entry : entries) entry = read_entry(header, file);

  const Field metadata = Field::of(std::move(values), file);
  const std::size_t alignment = metadata["general.alignment"].integer(1, kMaxAlignment, kDefaultAlignment);
  return {metadata, std::move(entries), round_up(header.position(), alignment)};
}

}  // namespace

std::optional<ByteRange> locate_gguf_tensor(std::string_view start_of_file, std::string_view name) try {
  const Header header = read_header({}, start_of_file);
  for (const auto& [tensor, offset] : header.entries) {
    if (tensor.name == name) return ByteRange{header.data_start + offset, tensor.size_bytes};
  }
  return ByteRange{};
} catch (const DamagedFile&) {
  return {};
} catch (const Error&) {
  return ByteRange{};
}

Gguf read_gguf(const std::filesystem::path& file) {
  const MappedFile mapping(file);
  auto [metadata, entries, data_start] = read_header(file, mapping.bytes());
  Gguf gguf{metadata, RawTensors(file)};
  const std::size_t start = std::min(data_start, mapping.bytes().size());
  const std::size_t data_bytes = mapping.bytes().size() - start;
  for (auto& [tensor, offset] : entries) {
    if (offset > data_bytes || tensor.size_bytes > data_bytes - offset) {
      damaged(file, fmt::format("it ends before tensor {} does", tensor.name));
    }
    tensor.bytes = mapping.share(start + offset);
    gguf.tensors.add(std::move(tensor));
  }
  gguf.tensors.check_apart();
  return gguf;
}

}  // namespace fresco
