// Tokens that are the rows of one matrix, and come by TMA.
//
// How tokens arrive is a policy of KernelParams. It names a Loader, which the producer calls.
#pragma once

#include <cuda.h>

#include "kernels/pipeline/params.h"

namespace solgemm::internal {

class TmaTokenLoader;

struct TmaTokens {
  using Loader = TmaTokenLoader;

  CUtensorMap map;
  CUtensorMap tail_map;

  // Also tells the pipeline how many bytes a stage receives.
  static TmaTokens of(const Problem& problem, const Plan& plan, const TileDemand& demand,
                      Pipeline& pipeline);
};

}  // namespace solgemm::internal
