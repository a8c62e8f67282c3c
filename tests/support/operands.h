#pragma once

#include <gtest/gtest.h>

#include <cstdint>
#include <vector>

#include "common/bound.h"
#include "solgemm/solgemm.h"
#include "support/case.h"
#include "support/matrix.h"
#include "support/packed_matrix.h"
#include "support/reference.h"

namespace solgemm::test {

// A case's matrices, uploaded. Exceptions aside, magnitudes lie within a factor of four, so that
// the loss of any one product shows; the weights are scaled so that results are near 1.
class Operands {
 public:
  Operands(Memory memory, const Case& spec);

  [[nodiscard]] const Case& spec() const { return spec_; }
  // The result points into this object.
  [[nodiscard]] solgemm_args args() const;
  // The same call on b and b_up, even if the case is packed.
  [[nodiscard]] solgemm_args dense_args() const;

  // Points the call's preactivations at another buffer of the same layout.
  void redirect_preactivations(solgemm_args& args, uint16_t* buffer) const;

  // After editing the inputs. Packs them again.
  void upload();
  void reset_outputs();

  // Of the host's copy of c, in either type.
  [[nodiscard]] double result(int64_t row, int64_t column) const;
  // Of the host's copy, wherever the halves lie.
  [[nodiscard]] uint16_t preactivation(int64_t row, int64_t weight_row) const;

  // Waits for the GPU. Passes if the outputs are right, and no input or guard was written. Where
  // the whole reference would take too long, some rows are compared and the rest must be finite.
  [[nodiscard]] testing::AssertionResult check();

  GuardedMatrix a;
  GuardedMatrix b;
  GuardedMatrix b_up;
  GuardedMatrix bias;
  GuardedMatrix c;  // an fp32 element takes two columns
  GuardedMatrix preactivations;
  std::vector<PackedMatrix> packed;  // of b and then b_up, where the case has them packed

 private:
  void compute_reference();
  [[nodiscard]] testing::AssertionResult check_outputs() const;

  Case spec_;
  std::vector<int64_t> compared_rows_;
  std::vector<common::Expected> linear_;  // [weight rows, compared rows]
  // Plans mostly agree, and need not be judged again.
  std::vector<uint16_t> right_output_;
  std::vector<uint16_t> right_preactivations_;
};

}  // namespace solgemm::test
