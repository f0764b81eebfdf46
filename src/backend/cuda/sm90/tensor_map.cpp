#include "backend/cuda/sm90/tensor_map.h"

#include <array>

#include "backend/cuda/launch/runtime.h"

namespace fresco::cuda::sm90 {
namespace {

/// The driver's function is looked up and not linked, so that the program still starts where there is no driver.
auto* find_encoder() {
  constexpr unsigned kCuda12 = 12000;
  void* function = nullptr;
  check(cudaGetDriverEntryPointByVersion("cuTensorMapEncodeTiled", &function, kCuda12, cudaEnableDefault),
        "finding the driver's TMA functions");
  return reinterpret_cast<decltype(&cuTensorMapEncodeTiled)>(function);
}

}  // namespace

CUtensorMap make_tensor_map(const Bf16* data, std::size_t rows, int columns, int box_rows) {
  constexpr cuuint32_t kDimensions = 2;
  const std::array<cuuint64_t, kDimensions> sizes{static_cast<cuuint64_t>(columns), rows};
  const cuuint64_t row_bytes = columns * sizeof(Bf16);
  const std::array<cuuint32_t, kDimensions> box{kBoxColumns, static_cast<cuuint32_t>(box_rows)};
  const std::array<cuuint32_t, kDimensions> element_strides{1, 1};
  CUtensorMap map{};
  const CUresult result =
      find_encoder()(&map, CU_TENSOR_MAP_DATA_TYPE_BFLOAT16, kDimensions, const_cast<Bf16*>(data), sizes.data(),
                     &row_bytes, box.data(), element_strides.data(), CU_TENSOR_MAP_INTERLEAVE_NONE,
                     CU_TENSOR_MAP_SWIZZLE_128B, CU_TENSOR_MAP_L2_PROMOTION_L2_256B, CU_TENSOR_MAP_FLOAT_OOB_FILL_NONE);
  check(result == CUDA_SUCCESS ? cudaSuccess : cudaErrorInvalidValue, "describing a matrix to TMA");
  return map;
}

}  // namespace fresco::cuda::sm90
