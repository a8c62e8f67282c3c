#pragma once

#include "plan/plan.h"
#include "problem.h"

namespace solgemm::internal {

// Each Blackwell architecture needs code of its own, and a build may leave some out.
bool has_blackwell_code(int compute_capability);

void launch_blackwell(const Problem& problem, const Plan& plan, const Gpu& gpu);

}  // namespace solgemm::internal
