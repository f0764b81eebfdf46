// Which instruction sets Highway compiles. Include it before any of Highway's headers.
#pragma once

// The kernels use plain float32, so on x86 only AVX2 and AVX-512 add anything to the baseline. They keep vectors in
// arrays, which rules out SVE and RVV.
#define HWY_DISABLED_TARGETS \
  (HWY_SSSE3 | HWY_SSE4 | HWY_AVX3_DL | HWY_AVX3_ZEN4 | HWY_AVX3_SPR | HWY_AVX10_2 | HWY_ALL_SVE | HWY_RVV)
