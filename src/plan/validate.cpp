#include "plan/validate.h"

#include "error.h"
#include "plan/architecture.h"
#include "plan/planner.h"

namespace solgemm::internal {

const char* broken_rule(const Plan& plan, const Shape& shape, const Gpu& gpu) {
  return architecture_of(plan.kernel).broken_rule(plan, shape, gpu);
}

void validate(const Plan& plan, const Shape& shape, const Gpu& gpu) {
  if (const char* rule = broken_rule(plan, shape, gpu)) {
    throw Failure(SOLGEMM_INTERNAL_ERROR, "plan " + plan_name(plan) + " cannot run: " + rule);
  }
}

}  // namespace solgemm::internal
