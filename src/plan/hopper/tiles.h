#pragma once

#include <vector>

#include "plan/plan.h"
#include "problem.h"

namespace solgemm::internal::hopper {

inline constexpr int kMostStageBoxes = 8;

// The tiles that are worth modelling, as plans with only a tile, a cluster and the split of K.
std::vector<Plan> tiles_for(const Shape& shape, const Gpu& gpu);

}  // namespace solgemm::internal::hopper
