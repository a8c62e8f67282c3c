// Split-K's order of summation, for every kernel: each split is accumulated from zero, and the
// splits are then added in the order of K.
#pragma once

#include <cuda_runtime.h>

namespace solgemm::internal {

// Calls multiply(length) for each split of a CTA's K, and at least once. Lengths are in any unit.
template <typename Multiply>
__device__ __forceinline__ void for_each_split(int whole, int split, const Multiply& multiply) {
#pragma unroll 1
  do {
    multiply(min(whole, split));
    whole -= split;
  } while (whole > 0);
}

// Totals start at +0, so an empty split changes no bit.
template <int kCount>
__device__ __forceinline__ void add_split(float (&totals)[kCount], const float (&accum)[kCount]) {
#pragma unroll
  for (int i = 0; i < kCount; ++i) totals[i] = __fadd_rn(totals[i], accum[i]);
}

// Adds to `totals` each of the splits that a tuned kernel's CTA takes.
template <typename Pipeline, typename Mmas, int kCount>
__device__ __forceinline__ void multiply_splits(const Pipeline& pipeline, Mmas& mmas,
                                                float (&accum)[kCount], float (&totals)[kCount]) {
  for_each_split(pipeline.steps, pipeline.split_steps, [&](int steps) {
    mmas.multiply_until(accum, steps, false);
    mmas.finish_tile(accum);
    add_split(totals, accum);
  });
}

}  // namespace solgemm::internal
