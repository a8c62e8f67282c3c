#pragma once

#include "problem.h"

namespace solgemm::internal {

// Returns when the output is written. The shape has m > 0 and n > 0.
void cpu_gemm(const Problem& problem);

}  // namespace solgemm::internal
