#pragma once

#include <gtest/gtest.h>

#include "experts/operands.h"
#include "support/backend.h"

namespace solgemm::test {

// The back end's default plan, unless args names one.
void run_experts(const Backend& backend, solgemm_experts_args args);

testing::AssertionResult is_right(const Backend& backend, ExpertsOperands& operands);
testing::AssertionResult is_right(const Backend& backend, const ExpertsCase& spec);

// The default plan is right, and these have its bits: every other plan, with the tokens gathered
// and spread; dense weights; and one SM. A case that keeps preactivations also runs without them.
testing::AssertionResult is_right_in_every_way(const Backend& backend, const ExpertsCase& spec);

// Runs of so many tokens, from the start, the middle and the end, have the bits of the whole batch.
testing::AssertionResult is_batch_invariant(const Backend& backend, const ExpertsCase& spec,
                                            const std::vector<int64_t>& batches);

}  // namespace solgemm::test
