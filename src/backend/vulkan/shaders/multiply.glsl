// The functions on the slabs of tile.glsl:
//
//   put_eight(row, index, low, high)       stores eight values in the row of a slab that starts at `row`
//   clear_sums(tile)
//   multiply(tile, inputs, weights, transposed, rows)
//   scale_rows(first_tile, factors)        multiplies the sums of this tile and all later ones, row by row
//   stage_sums(tile, first_row, rows, transposed)     stores these rows at the start of `memory`, as float32
//
// Each sum takes its terms in the order of the depth, whatever the tile's size.
#ifdef HALF
#include "multiply_matrices.glsl"
#else
#include "multiply_plain.glsl"
#endif

vec4 staged_sums(int row, int first_output) { return uintBitsToFloat(memory[row * kSumStride + first_output / 4]); }
