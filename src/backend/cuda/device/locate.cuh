// Work comes in runs of uneven length, such as the tiles of each expert, and only the device knows those lengths. This
// finds the run that a piece of work belongs to.
#pragma once

#include "backend/cuda/device/reduce.cuh"

namespace fresco::cuda {

/// Past the last run, `run` is the number of runs, and `offset` counts from their end.
struct Place {
  int run;
  int offset;
};

/// Finds piece `index` among `runs` runs. The whole warp must call it.
template <class LengthOf>
__device__ Place locate(int index, int runs, LengthOf length_of) {
  for (int first = 0; first < runs; first += kWarpSize) {
    const int own = first + lane_index() < runs ? length_of(first + lane_index()) : 0;
    const int total = __reduce_add_sync(kAllLanes, own);
    if (index < total) {
      const int end = warp_inclusive_sum(own);
      const int lane = __popc(__ballot_sync(kAllLanes, static_cast<int>(end <= index)));
      return {first + lane, index - __shfl_sync(kAllLanes, end - own, lane)};
    }
    index -= total;
  }
  return {runs, index};
}

}  // namespace fresco::cuda
