// The largest model that the kernels are built for. The checkpoint's reader refuses anything beyond.
#pragma once

namespace fresco {

inline constexpr int kMaxVocabulary = 1 << 21;
inline constexpr int kMaxHidden = 4096;  ///< One CUDA block holds a row, four channels to a thread.
inline constexpr int kMaxExperts = 256;
inline constexpr int kMaxTopK = 32;

}  // namespace fresco
