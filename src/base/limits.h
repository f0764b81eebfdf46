// The limits of the models that the kernels are built for. The checkpoint reader refuses a model outside them.
#pragma once

namespace fresco {

inline constexpr int kMaxVocabulary = 1 << 21;
inline constexpr int kMaxHidden = 4096;  ///< One CUDA block holds a row, four channels to a thread.
inline constexpr int kMaxExperts = 256;
inline constexpr int kMaxLayers = 1024;
inline constexpr int kMaxTopK = 32;
inline constexpr int kPatchPixels = 16;  ///< The width and height of an image patch.
inline constexpr int kPatchHeadSize = 72;

}  // namespace fresco
