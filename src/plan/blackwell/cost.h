#pragma once

#include "plan/plan.h"
#include "problem.h"

namespace solgemm::internal::blackwell {

// Modelled, from the plan's tile, cluster and parts. The GPU has only SMs that such clusters fill.
double modelled_ns(const Plan& plan, const Shape& shape, const Gpu& card);

}  // namespace solgemm::internal::blackwell
