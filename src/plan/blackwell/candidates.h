#pragma once

#include <vector>

#include "plan/plan.h"
#include "problem.h"

namespace solgemm::internal::blackwell {

// Each tile with its usual pipeline, and then with others, which the model does not tell apart.
std::vector<Plan> candidates(const Shape& shape, const Gpu& gpu);

}  // namespace solgemm::internal::blackwell
