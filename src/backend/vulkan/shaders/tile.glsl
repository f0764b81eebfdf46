// The product of two slabs in shared memory, which GEMMs and attention are both built from. A slab of inputs is
// [kTileRows][kDepth]. A slab of weights is [kTileOutputs][kDepth], or [kDepth][kTileOutputs] if it is transposed.
//
// One of HALF, FLOAT and INT8 names the operands' type. The shader first declares these:
//
//   kTileRows, kTileOutputs, kDepth
//   kSumTiles      how many tiles of float32 sums the workgroup holds in its registers
//   kSkipsRows     whether it pays to skip the rows that a tile lacks
//
// It then includes this file, declares `shared uvec4 memory[]`, and includes multiply.glsl. Offsets count chunks.

#if defined(HALF)
const int kChunkValues = 8;
#elif defined(FLOAT)
const int kChunkValues = 4;
#else
const int kChunkValues = 16;
#endif

// Each row has one chunk of padding, which spreads a column over all banks. An int8 row keeps its scales there.
const int kSlabStride = kDepth / kChunkValues + 1;
const int kTransposedStride = kTileOutputs / kChunkValues + 1;
const int kSumStride = kTileOutputs / 4 + 1;
/// A row's factor is stored 16 times, so that a cooperative matrix can load it.
const int kFactorStride = 4;

/// How many subgroups, or threads if there are no cooperative matrices, lie side by side across the outputs.
layout(constant_id = kAcrossId) const int kAcross = 16;
