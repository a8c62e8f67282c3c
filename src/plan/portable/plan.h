#pragma once

#include <vector>

#include "plan/plan.h"
#include "plan/portable/geometry.h"
#include "problem.h"

namespace solgemm::internal {

namespace portable {

// The portable kernel's row in plan/architecture.h.
std::vector<Plan> candidates(const Shape& shape, const Gpu& gpu);
double modelled_ns(const Plan& plan, const Shape& shape, const Gpu& gpu);
const char* broken_rule(const Plan& plan, const Shape& shape, const Gpu& gpu);
int variant_index(const Plan& plan, const Shape& shape);

}  // namespace portable

// The warps that compute the plan's tile. Throws a Failure if none do.
portable::Geometry portable_geometry(const Plan& plan, const Shape& shape);

}  // namespace solgemm::internal
