#pragma once

#include <gtest/gtest.h>

#include <cstdint>
#include <vector>

#include "support/backend.h"
#include "support/operands.h"

namespace solgemm::test {

// No option may change a result's bits. These are what calls without the case's options give, each
// under its default plan.
class PlainCalls {
 public:
  PlainCalls(const Backend& backend, const Operands& operands);

  // Of the outputs as Operands::check last read them: c has the bits of a dense call without
  // preactivations, fp32 rounds to the 16-bit output, and preactivations are a linear call's.
  [[nodiscard]] testing::AssertionResult agree_with(const Operands& operands) const;

 private:
  std::vector<uint16_t> c_;
  std::vector<uint16_t> rounded_c_;
  std::vector<uint16_t> preactivations_;
};

}  // namespace solgemm::test
