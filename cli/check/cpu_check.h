#pragma once

#include "cases/operands.h"
#include "results.h"

namespace solgemm::cli {

// Runs the case on the CPU back end, and judges its output.
Verdict check_on_cpu(const Case& problem, const Operands& operands);

}  // namespace solgemm::cli
