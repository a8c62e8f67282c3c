#pragma once

#include "plan/hopper/variants.h"

namespace solgemm::internal::hopper {

// The address of a variant that is built. The files in this folder instantiate it, and with it the
// kernels, so that they compile side by side.
template <solgemm_dtype kDtype, WeightFormat kFormat, bool kSplitK, Epilogues kSet>
const void* kernel_address(const Variant& variant);

}  // namespace solgemm::internal::hopper
