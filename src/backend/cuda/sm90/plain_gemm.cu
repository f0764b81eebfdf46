// The GEMM with a row-major matrix on wgmma, which stores its sums as they are. plain_pipeline.cuh has the main loop.
#include "backend/cuda/device/plain_epilogue.cuh"
#include "backend/cuda/sm90/kernels.h"
#include "backend/cuda/sm90/plain_pipeline.cuh"

namespace fresco::cuda::sm90 {
namespace {

template <bool SumsRows>
__global__ void __launch_bounds__(kPlainThreads, 1) plain_gemm_kernel(const __grid_constant__ PlainWork work) {
  run_plain_pipeline<SumsRows>(work, [&](const PlainItem& item, auto multiply) {
    PlainSums sums;
    multiply(sums);
    store_plain_sums(work.gemm, item.split, item.first_row + kMmaM * warp_index(), item.tile * kPlainTileOutputs, sums);
  });
}

}  // namespace

void plain_gemm(Queue& queue, const char* name, const PlainGemm& gemm) {
  const PlainWork work = describe_plain_work(gemm);
  const auto kernel = gemm.sums_rows ? plain_gemm_kernel<true> : plain_gemm_kernel<false>;
  launch(queue, name, kernel, plain_launch_config(queue, work), work);
}

}  // namespace fresco::cuda::sm90
