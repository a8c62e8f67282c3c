#pragma once

#include <vector>

#include "plan/plan.h"
#include "plan/portable/geometry.h"
#include "problem.h"

namespace solgemm::internal {

Plan default_portable_plan(const Shape& shape, const Gpu& gpu);

// The default first.
std::vector<Plan> portable_plans(const Shape& shape, const Gpu& gpu);

// The warps that compute a tile of one of those plans.
portable::Geometry portable_geometry(const Plan& plan, const Shape& shape);

}  // namespace solgemm::internal
