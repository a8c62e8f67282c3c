// How the Hopper kernel divides a tile. Weights are on the MMA's M side and tokens on its N side.
#pragma once

#include "kernels/tiled/geometry.h"

namespace solgemm::internal::hopper {

inline constexpr int kMmaRows = 64;  // a multiplying warpgroup's weight rows
inline constexpr int kMaxMultipliers = 2;
inline constexpr int kTokenStep = 8;

constexpr int multipliers(const Plan& plan) { return ceil_div(plan.tile_rows, kMmaRows); }

constexpr int threads(const Plan& plan) { return (1 + multipliers(plan)) * kWarpgroupThreads; }

constexpr TileDemand tile_demand(const Plan& plan) {
  return {.mma_rows = multipliers(plan) * kMmaRows,
          .stored_tokens = plan.tile_tokens,
          .storing_warpgroups = multipliers(plan)};
}

}  // namespace solgemm::internal::hopper
