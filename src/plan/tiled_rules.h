// The rules that Hopper and Blackwell share. Each function gives the first that a plan breaks, or
// null.
#pragma once

#include "plan/geometry.h"

namespace solgemm::internal {

// Of the tile, the cluster, the split of K and the schedule.
const char* broken_tiling_rule(const Plan& plan, const Shape& shape);

const char* broken_pipeline_rule(const Plan& plan, const TileDemand& demand, const Gpu& gpu);

}  // namespace solgemm::internal
