#pragma once

#include "plan.h"

namespace solgemm::internal::hopper {

// The compiled kernel that runs a plan. Each type has a file of its own, to compile side by side.
const void* f16_variant(const Plan& plan);
const void* bf16_variant(const Plan& plan);

}  // namespace solgemm::internal::hopper
