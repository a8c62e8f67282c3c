// The compiled kernels, in files that build side by side. Each gives null for a variant that is of
// the other format.
#pragma once

#include "plan/portable/geometry.h"

namespace solgemm::internal::portable {

const void* f16_kernel(const Variant& variant);
const void* bf16_kernel(const Variant& variant);
const void* packed_kernel(const Variant& variant);

}  // namespace solgemm::internal::portable
