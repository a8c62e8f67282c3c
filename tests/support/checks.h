// Whole checks that any back end can be put through.
#pragma once

#include <gtest/gtest.h>

#include <cstdint>
#include <string>
#include <vector>

#include "support/backend.h"
#include "support/case.h"
#include "support/operands.h"

namespace solgemm::test {

// Runs into a fresh output and checks it. An empty name is the default plan.
testing::AssertionResult is_right(const Backend& backend, Operands& operands,
                                  const std::string& plan = "");
testing::AssertionResult is_right(const Backend& backend, const Case& spec);

testing::AssertionResult is_right_under_every_plan(const Backend& backend, Operands& operands);
testing::AssertionResult is_right_under_every_plan(const Backend& backend, const Case& spec);

// As is_right, and no option changes a bit: see PlainCalls.
testing::AssertionResult has_the_plain_bits(const Backend& backend, Operands& operands,
                                            const std::string& plan = "");
testing::AssertionResult has_the_plain_bits_under_every_plan(const Backend& backend,
                                                             const Case& spec);

// has_the_plain_bits for the case of each seed from `first_seed` on, most under a plan picked at
// random. They run on several threads at once.
testing::AssertionResult random_cases_are_right(const Backend& backend, uint64_t first_seed,
                                                int64_t count,
                                                Case (*case_of)(uint64_t) = random_case);

// Batches cut from anywhere in the case's A give the bits that their rows have in the whole: under
// every plan at a spread of sizes, and under the default on both sides of every change of plan.
// If `sizes` are given, only those are tried. The case's outputs have no padding.
testing::AssertionResult is_batch_invariant(const Backend& backend, const Case& spec,
                                            const std::vector<int64_t>& sizes = {});

}  // namespace solgemm::test
