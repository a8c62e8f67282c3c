#pragma once

#include <cstdint>
#include <ostream>
#include <vector>

#include "common/case.h"

namespace solgemm::common {

std::ostream& operator<<(std::ostream& out, const Case& spec);

}  // namespace solgemm::common

namespace solgemm::test {

using common::Case;
using common::Exceptions;
using common::Layout;

// Enough exceptions that every path meets some, even in a small layer.
inline constexpr Exceptions kSomeExceptions{.scattered = 0.004F, .bunched = 0.4F, .period = 37};

// The case in a few variants, which between them have each option in each type.
std::vector<Case> variants_of(const Case& spec);

// The case with every combination of type, epilogue, bias, output and preactivations.
std::vector<Case> every_combination_of(const Case& spec);

// With packed bf16 weights, which get kSomeExceptions unless the case has its own.
Case packed(Case spec);

// Those of the cases that are in bf16, packed.
std::vector<Case> packed(const std::vector<Case>& specs);

// Ragged sizes, now and then empty or much longer one way, in any layout. An even seed gives
// inputs that TMA can address.
Case random_case(uint64_t seed);

// The same, packed, with exceptions from none to all.
Case random_packed_case(uint64_t seed);

}  // namespace solgemm::test
