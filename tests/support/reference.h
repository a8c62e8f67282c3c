// The values of 16-bit patterns, in arithmetic that shares nothing with the library's.
#pragma once

#include <cstdint>
#include <span>
#include <vector>

#include "solgemm/solgemm.h"

namespace solgemm::test {

double decode(uint16_t bits, solgemm_dtype dtype);
std::vector<double> decode(std::span<const uint16_t> row, solgemm_dtype dtype);

}  // namespace solgemm::test
