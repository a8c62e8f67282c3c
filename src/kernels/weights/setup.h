// The weights' format is a policy of KernelParams. It has:
//   Maps            its tensor maps, among them `first` and `second`, which are prefetched
//   Loader          whose load() fetches a run of stages
//   kHelperWarps    that also fill each stage
//   kHelperArrivals that each of those makes on its barrier
//   first_lines     for prefetch_first_lines
//   set_up()        which makes all this on the host
#pragma once

#include "kernels/pipeline/params.h"

namespace solgemm::internal {

// What set_up() is given.
struct WeightsRequest {
  const Problem& problem;
  const Plan& plan;
  const TileDemand& demand;
  const Pipeline& pipeline;
  ByOperand<int64_t> first_wave;  // columns of C, and tokens
  int last_column;                // at which a tile may start
};

template <typename Policy>
struct WeightsSetup {
  Policy weights;
  Policy::Maps maps;
  bool up_first;  // in each 16 rows of a gated tile, the 8 up rows precede the 8 gate rows
};

}  // namespace solgemm::internal
