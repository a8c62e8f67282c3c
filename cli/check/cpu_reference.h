#pragma once

#include <cstdint>
#include <span>

#include "cases/operands.h"
#include "check/accuracy.h"

namespace solgemm::cli {

// One element of an output on the host.
float output_value(const Case& problem, const std::byte* output, int64_t index);

// Compares those rows of the output with fp64 sums.
Comparison compare_on_cpu(const Case& problem, const Operands& operands,
                          std::span<const int64_t> rows);

}  // namespace solgemm::cli
