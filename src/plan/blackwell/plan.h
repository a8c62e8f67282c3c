#pragma once

#include <vector>

#include "plan/plan.h"
#include "problem.h"

namespace solgemm::internal {

Plan default_blackwell_plan(const Shape& shape, const Gpu& gpu);

// The default first.
std::vector<Plan> blackwell_plans(const Shape& shape, const Gpu& gpu);

}  // namespace solgemm::internal
