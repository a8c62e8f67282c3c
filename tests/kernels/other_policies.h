#pragma once

#include "plan/plan.h"
#include "problem.h"

namespace solgemm::test {

inline constexpr int kOtherPoliciesTokens = 32;

// Runs a bf16 Hopper kernel whose schedule, tokens and output rows are the test's own policies. The
// plan has lone CTAs, swapped tiles of kOtherPoliciesTokens and stages of two boxes.
void launch_with_other_policies(const internal::Problem& problem, const internal::Plan& plan);

}  // namespace solgemm::test
