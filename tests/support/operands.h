#pragma once

#include <gtest/gtest.h>

#include <cstdint>
#include <vector>

#include "solgemm/solgemm.h"
#include "support/case.h"
#include "support/matrix.h"
#include "support/reference.h"

namespace solgemm::test {

// A case's matrices, uploaded. Magnitudes lie within a factor of four, so that the loss of any one
// product shows; the weights are scaled so that results are near 1.
class Operands {
 public:
  Operands(Memory memory, const Case& spec);

  [[nodiscard]] solgemm_args args() const;

  // After editing the inputs.
  void upload();

  // Waits for the GPU. Passes if c is right, and no input or guard was written. Where the whole
  // reference would take too long, some rows are compared and the rest must be finite.
  [[nodiscard]] testing::AssertionResult check();

  GuardedMatrix a;
  GuardedMatrix b;
  GuardedMatrix b_up;
  GuardedMatrix bias;
  GuardedMatrix c;

 private:
  void compute_reference();
  [[nodiscard]] testing::AssertionResult check_values() const;

  solgemm_backend backend_;
  Case spec_;
  std::vector<int64_t> compared_rows_;
  std::vector<uint16_t> right_output_;  // plans mostly agree, and need not be judged again
  std::vector<Expected> reference_;     // [n, compared rows]
};

}  // namespace solgemm::test
