// The Blackwell kernel's part of validate.h.
#pragma once

#include "plan/blackwell/geometry.h"
#include "plan/tiled_rules.h"

namespace solgemm::internal::blackwell {

constexpr const char* broken_kernel_rule(const Plan& plan) {
  const auto [height, width] = mma_extent(plan.tile);
  if (plan.tile.format == WeightFormat::kPacked) return "only dense tiles are built";
  if (height > kLanes) return "its tile is taller than tensor memory";
  if (width > widest(plan)) return "an MMA is at most 256 wide, or 192 with K in parts";
  if (width % width_step(plan) != 0 || plan.schedule.tail_tokens % kLoadColumns != 0) {
    return "the widths of pairs, plain tiles and tails go by 16";
  }
  return nullptr;
}

inline const char* broken_rule(const Plan& plan, const Shape& shape, const Gpu& gpu) {
  if (const char* rule = broken_tiling_rule(plan, shape)) return rule;
  if (const char* rule = broken_kernel_rule(plan)) return rule;
  return broken_pipeline_rule(plan, tile_demand(plan), gpu);
}

}  // namespace solgemm::internal::blackwell
