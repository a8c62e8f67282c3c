#pragma once

#include "kernels/hopper/tile.h"
#include "kernels/hopper/variants.h"
#include "kernels/tiled/launch.h"

namespace solgemm::internal {

inline void launch_hopper(const Problem& problem, const Plan& plan, const Gpu& gpu) {
#ifdef SOLGEMM_ONLY_F16
  const void* function = hopper::f16_variant(plan);
#else
  const void* function =
      problem.shape.dtype == SOLGEMM_BF16 ? hopper::bf16_variant(plan) : hopper::f16_variant(plan);
#endif
  launch_tiled({function, hopper::threads(plan), hopper::tile_demand(plan)}, problem, plan, gpu);
}

}  // namespace solgemm::internal
