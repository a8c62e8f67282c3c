// The Hopper kernels take another schedule, token loader and map of output rows as they are.
#include "kernels/other_policies.h"
#include "support/checks.h"
#include "support/plan_backend.h"

namespace solgemm::test {
namespace {

using Policies = HopperTest;

std::vector<internal::Plan> few_ctas(const internal::Shape& shape) {
  return {{.kernel = internal::Kernel::kHopper,
           .tile = {48, kOtherPoliciesTokens, internal::Form::kSwapped, shape.format},
           .pipeline = {.stage_k = 128, .stages = 3},
           .schedule = {.ctas = 2}}};
}

TEST_F(Policies, OthersGiveRightResultsInEveryEpilogue) {
  const Backend backend = backend_of(few_ctas, launch_with_other_policies);
  for (const Layout output : {Layout{}, Layout{.padding = 3}}) {
    for (const Case& spec : packed(variants_of({.m = 70, .n = 104, .k = 584, .c = output}))) {
      EXPECT_TRUE(is_right(backend, spec));
      EXPECT_TRUE(is_right(backend, spec.dense()));
    }
  }
}

}  // namespace
}  // namespace solgemm::test
