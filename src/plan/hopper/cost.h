// How long a plan would take, to tell the better of two.
#pragma once

#include "plan/hopper/constants.h"
#include "plan/hopper/work.h"

namespace solgemm::internal::hopper {

double ns_of(const Work& work, const Constants& constants);

// With the fitted constants.
double modelled_ns(const Plan& plan, const Shape& shape, const Gpu& gpu);

}  // namespace solgemm::internal::hopper
