#pragma once

#include "plan/plan.h"

namespace solgemm::test {

// The fp16 or packed Hopper kernel with every load delayed at random; null for one not built.
const void* skewed_hopper_kernel(const internal::Plan& plan);

}  // namespace solgemm::test
