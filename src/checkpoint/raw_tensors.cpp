#include "checkpoint/raw_tensors.h"

#include <fmt/ranges.h>

#include <algorithm>
#include <limits>

#include "base/error.h"

namespace fresco {

void damaged(const std::filesystem::path& file, std::string_view problem) {
  throw DamagedFile(ErrorKind::checkpoint, fmt::format("{} is damaged: {}; download it again", file.string(), problem));
}

std::int64_t checked_size(const RawTensor& tensor, std::int64_t unit) {
  for (const std::int64_t size : tensor.shape) {
    if (size < 0 || (size != 0 && unit > std::numeric_limits<std::int64_t>::max() / size)) {
      damaged(tensor.file, fmt::format("the shape of tensor {} overflows", tensor.name));
    }
    unit *= size;
  }
  return unit;
}

void RawTensor::refuse(std::string_view problem) const {
  fail(ErrorKind::checkpoint, "{}: tensor {} {}", file.string(), name, problem);
}

void RawTensor::expect_shape(const Shape& expected) const {
  if (shape == expected) return;
  refuse(fmt::format("has the shape {}, but the model's configuration implies {}; take all files from one checkpoint",
                     shape, expected));
}

void RawTensor::expect_dtype(std::string_view expected) const {
  if (dtype != expected) refuse(fmt::format("is {}; fresco supports {} there", dtype, expected));
}

NumberType RawTensor::number_type() const {
  if (dtype == "BF16") return NumberType::bf16;
  if (dtype == "F16") return NumberType::f16;
  if (dtype == "F32") return NumberType::f32;
  refuse(fmt::format("is {}; fresco supports BF16, F16 and F32 there", dtype));
}

Matrix RawTensor::plain_matrix(const Shape& expected) const {
  const NumberType type = number_type();
  expect_shape(expected);
  return {rows_of(shape), static_cast<int>(shape.back()), type, bytes};
}

std::vector<float> RawTensor::floats(int size) const {
  expect_shape({size});
  std::vector<float> values(size);
  load_numbers(number_type(), bytes.get(), 0, values);
  return values;
}

void RawTensors::add(RawTensor tensor) {
  if (contains(tensor.name)) damaged(tensor.file, fmt::format("it has tensor {} twice", tensor.name));
  Entry& entry = entries_[tensor.name];
  entry.tensor = std::move(tensor);
}

void RawTensors::check_apart() const {
  std::vector<const RawTensor*> tensors;
  tensors.reserve(entries_.size());
  for (const auto& [name, entry] : entries_) tensors.push_back(&entry.tensor);
  const auto place = [](const RawTensor* tensor) { return std::pair(tensor->bytes.get(), tensor->size_bytes); };
  std::ranges::stable_sort(tensors, {}, place);
  const auto overlaps_next = [](const RawTensor* tensor, const RawTensor* next) {
    return next->bytes.get() < tensor->bytes.get() + tensor->size_bytes;
  };
  const auto overlap = std::ranges::adjacent_find(tensors, overlaps_next);
  if (overlap != tensors.end()) {
    damaged(origin_, fmt::format("tensors {} and {} overlap", overlap[0]->name, overlap[1]->name));
  }
}

const RawTensor& RawTensors::take(const std::string& name) const {
  const auto entry = entries_.find(name);
  if (entry == entries_.end()) {
    fail(ErrorKind::checkpoint, "{} lacks tensor {}; use a whole checkpoint", origin_.string(), name);
  }
  entry->second.taken = true;
  return entry->second.tensor;
}

std::size_t RawTensors::bytes() const {
  std::size_t total = 0;
  for (const auto& [name, entry] : entries_) total += entry.tensor.size_bytes;
  return total;
}

std::vector<std::string> RawTensors::untaken() const {
  std::vector<std::string> names;
  for (const auto& [name, entry] : entries_) {
    if (!entry.taken) names.push_back(name);
  }
  return names;
}

}  // namespace fresco
