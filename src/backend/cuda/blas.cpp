#include "backend/cuda/blas.h"

#include "base/error.h"

namespace fresco::cuda {
namespace {

constexpr std::size_t kWorkspaceBytes = 32U << 20U;

void check_blas(cublasStatus_t status, const char* action) {
  if (status == CUBLAS_STATUS_SUCCESS) return;
  fail(ErrorKind::device, "cuBLASLt failed at {}: {}; check the card with nvidia-smi, or use the device cpu", action,
       cublasLtGetStatusString(status));
}

/// A row-major matrix, which cuBLASLt sees as its column-major transpose.
cublasLtMatrixLayoutOpaque_t layout(cudaDataType type, int rows, int width) {
  cublasLtMatrixLayoutOpaque_t layout{};
  check_blas(cublasLtMatrixLayoutInit(&layout, type, width, rows, width), "describing a matrix");
  return layout;
}

}  // namespace

Blas::Blas() : workspace_(allocate_device(kWorkspaceBytes)) {
  cublasLtHandle_t handle = nullptr;
  check_blas(cublasLtCreate(&handle), "starting");
  handle_.reset(handle);
}

// The algorithm is the heuristic's first choice and never a timed one, so that one seed gives one output.
void Blas::gemm(Queue& queue, const Linear& op, cublasOperation_t weight_operation) {
  const bool is_fp8 = op.fp8_in.scales != nullptr;
  const void* rows = is_fp8 ? static_cast<const void*>(op.fp8_in.codes) : op.in;
  const cudaDataType type = is_fp8 ? CUDA_R_8F_E4M3 : CUDA_R_16BF;
  const bool is_transposed = weight_operation == CUBLAS_OP_T;
  auto weight = layout(type, op.weight.rows, op.weight.columns);
  auto in = layout(type, op.rows, is_transposed ? op.weight.columns : op.weight.rows);
  auto out = layout(CUDA_R_32F, op.rows, is_transposed ? op.weight.rows : op.weight.columns);

  cublasLtMatmulDescOpaque_t matmul{};
  check_blas(cublasLtMatmulDescInit(&matmul, CUBLAS_COMPUTE_32F, CUDA_R_32F), op.name);
  const auto set = [&](cublasLtMatmulDescAttributes_t attribute, const auto& value) {
    check_blas(cublasLtMatmulDescSetAttribute(&matmul, attribute, static_cast<const void*>(&value), sizeof value),
               op.name);
  };
  set(CUBLASLT_MATMUL_DESC_TRANSA, weight_operation);
  if (is_fp8) set(CUBLASLT_MATMUL_DESC_FAST_ACCUM, std::int8_t{1});
  if (is_fp8 && !op.unscaled) {
    set(CUBLASLT_MATMUL_DESC_A_SCALE_MODE, CUBLASLT_MATMUL_MATRIX_SCALE_OUTER_VEC_32F);
    set(CUBLASLT_MATMUL_DESC_B_SCALE_MODE, CUBLASLT_MATMUL_MATRIX_SCALE_OUTER_VEC_32F);
    set(CUBLASLT_MATMUL_DESC_A_SCALE_POINTER, op.weight.fp8_scales);
    set(CUBLASLT_MATMUL_DESC_B_SCALE_POINTER, op.fp8_in.scales);
  }

  cublasLtMatmulPreferenceOpaque_t preference{};
  check_blas(cublasLtMatmulPreferenceInit(&preference), op.name);
  check_blas(cublasLtMatmulPreferenceSetAttribute(&preference, CUBLASLT_MATMUL_PREF_MAX_WORKSPACE_BYTES,
                                                  &kWorkspaceBytes, sizeof kWorkspaceBytes),
             op.name);

  cublasLtMatmulHeuristicResult_t choice{};
  int found = 0;
  check_blas(
      cublasLtMatmulAlgoGetHeuristic(handle_.get(), &matmul, &weight, &in, &out, &out, &preference, 1, &choice, &found),
      op.name);
  if (found == 0) check_blas(CUBLAS_STATUS_NOT_SUPPORTED, op.name);

  const float alpha = 1;
  const float beta = 0;
  check_blas(cublasLtMatmul(handle_.get(), &matmul, &alpha, op.weight.data, &weight, rows, &in, &beta, op.out, &out,
                            op.out, &out, &choice.algo, workspace_.get(), kWorkspaceBytes, queue.stream()),
             op.name);
  queue.launched(op.name);
}

}  // namespace fresco::cuda
