#pragma once

#include <vector>

#include "plan/plan.h"
#include "problem.h"

namespace solgemm::internal::hopper {

// Each tile in each of its schedules, with each length of stage, for dense and packed weights.
std::vector<Plan> candidates(const Shape& shape, const Gpu& gpu);

}  // namespace solgemm::internal::hopper
