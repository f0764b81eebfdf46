#include "checkpoint/checkpoint.h"

#include <fmt/ranges.h>

#include "base/error.h"

namespace fresco {
namespace {

NumberType number_type(const std::string& name, const RawTensor& tensor) {
  if (tensor.dtype == "BF16") return NumberType::bf16;
  if (tensor.dtype == "F16") return NumberType::f16;
  if (tensor.dtype == "F32") return NumberType::f32;
  fail(ErrorKind::checkpoint, "{}: tensor {} is {}; fresco supports BF16, F16 and F32", tensor.file.string(), name,
       tensor.dtype);
}

}  // namespace

Checkpoint::Checkpoint(const std::filesystem::path& folder)
    : folder_(folder), tensors_(read_safetensors_folder(folder)) {}

const RawTensor& Checkpoint::find(const std::string& name, const Shape& shape) const {
  const auto entry = tensors_.find(name);
  if (entry == tensors_.end()) {
    fail(ErrorKind::checkpoint, "{} lacks tensor {}; use a whole checkpoint in Google's layout", folder_.string(),
         name);
  }
  const RawTensor& tensor = entry->second;
  if (tensor.shape != shape) {
    fail(ErrorKind::checkpoint,
         "{}: tensor {} has the shape {}, but config.json implies {}; take both files from one checkpoint",
         tensor.file.string(), name, tensor.shape, shape);
  }
  return tensor;
}

Matrix Checkpoint::matrix(const std::string& name, const Shape& shape) const {
  const RawTensor& tensor = find(name, shape);
  return {rows_of(shape), static_cast<int>(shape.back()), number_type(name, tensor), tensor.bytes};
}

std::vector<float> Checkpoint::vector(const std::string& name, int size) const {
  const RawTensor& tensor = find(name, {size});
  const NumberType type = number_type(name, tensor);
  std::vector<float> values(size);
  for (int i = 0; i < size; ++i) values[i] = load_number(type, tensor.bytes.get(), i);
  return values;
}

}  // namespace fresco
