#pragma once

#include "gpu.h"
#include "plan/plan.h"
#include "problem.h"

namespace solgemm::internal {

// The first rule of its kernel that the plan breaks; null if it can run this shape.
const char* broken_rule(const Plan& plan, const Shape& shape, const Gpu& gpu);

// Throws a Failure that names that rule. Every launch of a tuned kernel passes through it.
void validate(const Plan& plan, const Shape& shape, const Gpu& gpu);

}  // namespace solgemm::internal
