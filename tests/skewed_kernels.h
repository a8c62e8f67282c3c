#pragma once

#include "plan.h"

namespace solgemm::test {

// The fp16 Hopper kernel with every load delayed at random; null for a width that is not built.
const void* skewed_hopper_kernel(const internal::Plan& plan);

}  // namespace solgemm::test
