// Which instruction sets Highway compiles. Include it before any of Highway's headers.
#pragma once

// On x86 only AVX2, AVX-512 and its int8 and bf16 dot products add anything to the baseline. On Arm only the dot
// products do, which neon_int8_gemm.cpp has. The kernels keep vectors in arrays, which rules out SVE and RVV.
#define HWY_DISABLED_TARGETS \
  (HWY_SSSE3 | HWY_SSE4 | HWY_AVX3_SPR | HWY_AVX10_2 | HWY_NEON | HWY_NEON_BF16 | HWY_ALL_SVE | HWY_RVV)
