#pragma once

#include "plan/portable/plan.h"
#include "problem.h"

namespace solgemm::internal {
namespace portable {

// Searches kVariants from kIndex on. The files in variants/ instantiate it, and with it the
// kernels.
template <solgemm_dtype kDtype, WeightFormat kFormat, int kIndex = 0>
const void* kernel_address(const Variant& variant);

}  // namespace portable

// Takes any alignment and any K, 0 included. The shape has m > 0 and n > 0.
void launch_portable(const Problem& problem, const Plan& plan);

}  // namespace solgemm::internal
