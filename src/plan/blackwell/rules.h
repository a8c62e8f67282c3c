// The Blackwell kernel's part of validate.h.
#pragma once

#include "plan/blackwell/geometry.h"

namespace solgemm::internal::blackwell {

constexpr const char* broken_rule(const Plan& plan) {
  const auto [height, width] = mma_extent(plan.tile);
  if (plan.tile.format == WeightFormat::kPacked) return "only dense tiles are built";
  if (height > kLanes) return "its tile is taller than tensor memory";
  if (width > widest(plan)) return "an MMA is at most 256 wide, or 192 with K in parts";
  if (width % width_step(plan) != 0 || plan.schedule.tail_tokens % kLoadColumns != 0) {
    return "the widths of pairs, plain tiles and tails go by 16";
  }
  return nullptr;
}

}  // namespace solgemm::internal::blackwell
