// How the Hopper kernel divides a tile. Each multiplying warpgroup takes 64 of the MMA's M side.
#pragma once

#include "kernels/tiled/geometry.h"

namespace solgemm::internal::hopper {

inline constexpr int kMmaRows = 64;
inline constexpr int kMaxMultipliers = 2;
inline constexpr int kMaxWidth = 256;

// The MMA widths that are compiled run from `narrowest` to kMaxWidth.
struct Widths {
  int narrowest;
  int step;
};

inline constexpr Widths kSwappedWidths{8, 8};
inline constexpr Widths kPlainWidths{48, 16};

constexpr int mma_width(const Plan& plan) {
  return plan.swapped ? plan.tile_tokens : plan.tile_rows;
}

constexpr int multipliers(const Plan& plan) {
  return ceil_div(plan.swapped ? plan.tile_rows : plan.tile_tokens, kMmaRows);
}

constexpr int threads(const Plan& plan) { return (1 + multipliers(plan)) * kWarpgroupThreads; }

constexpr TileDemand tile_demand(const Plan& plan) {
  // A plain tile's spare token rows, under 8 KB, fall in the chunks that follow the ring.
  return {.mma_rows = plan.swapped ? multipliers(plan) * kMmaRows : plan.tile_rows,
          .stored_tokens = plan.tile_tokens,
          .storing_warpgroups = multipliers(plan)};
}

}  // namespace solgemm::internal::hopper
