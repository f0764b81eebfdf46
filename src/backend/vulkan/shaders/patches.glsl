// The geometry of backend/vision_operations.h.

const int kPatchPixels = 16;
const int kPatchValues = kPatchPixels * kPatchPixels * 3;
const int kPatchHeadSize = 72;

/// A `PatchGrid`: its columns, and its rows.
ivec2 grid_at(Address grid) { return ivec2(Ints(grid).at[0], Ints(grid).at[1]); }
