#pragma once

#include <vector>

#include "cases/operands.h"
#include "results.h"

namespace solgemm::cli {

// By the wall clock. A packed case takes turns with its dense call.
std::vector<Timing> time_on_cpu(const Case& problem, const Operands& operands, Repeats repeats);

}  // namespace solgemm::cli
