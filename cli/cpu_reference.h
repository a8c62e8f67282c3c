#pragma once

#include <cstdint>
#include <span>

#include "accuracy.h"
#include "case.h"
#include "random_inputs.h"

namespace solgemm::cli {

void fill_on_cpu(std::span<uint16_t> elements, solgemm_dtype dtype, NormalSequence values);

// Compares those rows of the output with fp64 sums.
Comparison compare_on_cpu(const Case& problem, const Operands& operands,
                          std::span<const int64_t> rows);

}  // namespace solgemm::cli
