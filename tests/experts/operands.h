#pragma once

#include <gtest/gtest.h>

#include <cstdint>
#include <vector>

#include "experts/case.h"
#include "experts/stack.h"

namespace solgemm::test {

// A case's operands, with guards. Whatever the layer must not use is a NaN: experts that no token
// chose, the weights of unused slots, tokens that have only such slots, and the scratch.
class ExpertsOperands {
 public:
  ExpertsOperands(Memory memory, const ExpertsCase& spec);

  [[nodiscard]] const ExpertsCase& spec() const { return spec_; }

  // Of these tokens alone, or of all. It points into this.
  [[nodiscard]] solgemm_experts_args args(int64_t first, int64_t tokens) const;
  [[nodiscard]] solgemm_experts_args args() const { return args(0, spec_.tokens); }

  void reset_outputs();

  // Against fp64; and no guard or input has changed.
  testing::AssertionResult check();

 private:
  [[nodiscard]] bool is_used(int64_t slot) const {
    return ids_[slot] >= 0 && ids_[slot] < spec_.experts;
  }
  void draw_slots();
  void draw_tokens_and_experts();
  [[nodiscard]] testing::AssertionResult check_token(int64_t token) const;
  [[nodiscard]] testing::AssertionResult check_preactivations() const;

  ExpertsCase spec_;
  std::vector<int64_t> ids_;
  std::vector<float> weights_;

 public:
  GuardedMatrix x;
  GuardedStack gate_up;
  GuardedStack down;
  GuardedMatrix ids;  // this and the next two in 16-bit words
  GuardedMatrix weights;
  GuardedMatrix scratch;
  GuardedMatrix y;
  GuardedMatrix preactivations;
};

}  // namespace solgemm::test
