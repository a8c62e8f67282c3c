#pragma once

#include "plan/portable/plan.h"
#include "problem.h"

namespace solgemm::internal {

// Takes any alignment and any K, 0 included. The shape has m > 0 and n > 0.
void launch_portable(const Problem& problem, const Plan& plan);

}  // namespace solgemm::internal
