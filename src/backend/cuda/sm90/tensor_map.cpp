#include "backend/cuda/sm90/tensor_map.h"

#include <array>

#include "backend/cuda/launch/runtime.h"

namespace fresco::cuda::sm90 {

// The function is looked up, so that the program still starts where there is no driver.
CUtensorMap map_matrix(const Bf16* data, std::size_t rows, int columns, int box_rows) {
  void* function = nullptr;
  check(cudaGetDriverEntryPointByVersion("cuTensorMapEncodeTiled", &function, 12000, cudaEnableDefault),
        "finding the copy engine");
  const std::array<cuuint64_t, 2> sizes{static_cast<cuuint64_t>(columns), rows};
  const cuuint64_t row_bytes = columns * sizeof(Bf16);
  const std::array<cuuint32_t, 2> box{kBoxColumns, static_cast<cuuint32_t>(box_rows)};
  const std::array<cuuint32_t, 2> steps{1, 1};
  CUtensorMap map{};
  const CUresult result = reinterpret_cast<decltype(&cuTensorMapEncodeTiled)>(function)(
      &map, CU_TENSOR_MAP_DATA_TYPE_BFLOAT16, 2, const_cast<Bf16*>(data), sizes.data(), &row_bytes, box.data(),
      steps.data(), CU_TENSOR_MAP_INTERLEAVE_NONE, CU_TENSOR_MAP_SWIZZLE_128B, CU_TENSOR_MAP_L2_PROMOTION_L2_256B,
      CU_TENSOR_MAP_FLOAT_OOB_FILL_NONE);
  check(result == CUDA_SUCCESS ? cudaSuccess : cudaErrorInvalidValue, "describing a matrix to the copy engine");
  return map;
}

}  // namespace fresco::cuda::sm90
