// An MMA's width is part of the instruction, so a kernel has a main loop for each width of tail.
#pragma once

#include <cuda_runtime.h>

namespace solgemm::internal::hopper {

// In place of a width: the stream is to choose, each time that it is called.
inline constexpr int kAnyWidth = 0;

// Bisects [kFrom, kTo) for the tail's width, and calls `use` with it.
template <int kFrom, int kTo, int kStep, typename Use>
__device__ __forceinline__ void with_tail_width(int tokens, const Use& use) {
  constexpr int kMiddle = kFrom + ((kTo - kFrom) / 2 / kStep * kStep);
  if constexpr (kMiddle == kFrom) {
    use.template operator()<kFrom>();
  } else if (tokens < kMiddle) {
    with_tail_width<kFrom, kMiddle, kStep>(tokens, use);
  } else {
    with_tail_width<kMiddle, kTo, kStep>(tokens, use);
  }
}

}  // namespace solgemm::internal::hopper
