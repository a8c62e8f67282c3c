#pragma once

#include <cstdint>
#include <ostream>
#include <vector>

#include "solgemm/solgemm.h"
#include "support/matrix.h"

namespace solgemm::test {

enum class Epilogue : uint8_t { kLinear, kSwiglu, kSwigluTwoWeights };

// All that decides one call's operands.
struct Case {
  int64_t m = 0;
  int64_t n = 0;
  int64_t k = 0;
  solgemm_dtype dtype = SOLGEMM_F16;
  Epilogue epilogue = Epilogue::kLinear;
  bool with_bias = false;
  Layout a{};
  Layout b{};
  Layout b_up{};
  Layout c{};
  int64_t bias_offset = 0;
  bool up_allocated_first = false;  // of two weights; they exchange layouts too
  uint32_t flags = 0;
  bool outer_guards = true;
  uint64_t seed = 1;
};

std::ostream& operator<<(std::ostream& out, const Case& spec);

// The case in both types and with every epilogue, each with and without bias in one of the types.
std::vector<Case> variants_of(const Case& spec);

// Ragged sizes, now and then empty or much longer one way, in any layout. An even seed gives
// inputs that TMA can address.
Case random_case(uint64_t seed);

}  // namespace solgemm::test
