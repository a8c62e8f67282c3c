// The right answer in fp64, and how far a correct kernel may be from it. Shares no code with the
// library.
#pragma once

#include <cstdint>
#include <span>
#include <vector>

#include "solgemm/solgemm.h"

namespace solgemm::test {

struct Expected {
  double value = 0;
  double error = 0;  // the most that fp32 arithmetic may add, before the output's rounding
};

double decode(uint16_t bits, solgemm_dtype dtype);
std::vector<double> decode(std::span<const uint16_t> row, solgemm_dtype dtype);

Expected expected_linear(std::span<const double> token, std::span<const double> weight,
                         double bias);
Expected expected_swiglu(const Expected& gate, const Expected& up);

// Allows the error and half a unit in the last place. Where the value is not finite, `bits` must
// not be either.
bool matches(uint16_t bits, const Expected& expected, solgemm_dtype dtype);

}  // namespace solgemm::test
