#pragma once

#include <cstdint>
#include <optional>
#include <span>

#include "solgemm/solgemm.h"
#include "support/matrix.h"
#include "support/packed_matrix.h"

namespace solgemm::test {

// The experts' matrices. All is a guard until it is randomised.
struct GuardedStack {
  [[nodiscard]] std::span<const uint16_t> row(int64_t expert, int64_t index) const {
    return matrix.row((expert * (rows + gap_rows)) + index);
  }

  // With a few exceptions, or with that share of them.
  void randomise(int64_t expert, solgemm_dtype dtype, uint64_t seed, int exceptions_per_1024 = 4);

  // All of the stack, and one matrix, as packing takes them.
  [[nodiscard]] solgemm_dense dense() const;
  [[nodiscard]] solgemm_dense dense(int64_t expert) const;

  [[nodiscard]] solgemm_expert_matrices dense_matrices() const;
  [[nodiscard]] solgemm_expert_matrices matrices() const;

  int64_t experts;
  int64_t rows;
  int64_t gap_rows;
  GuardedMatrix matrix;
  std::optional<PackedMatrix> packed{};  // which a layer then reads
};

GuardedStack stack_of(Memory memory, int64_t experts, int64_t rows, int64_t columns,
                      int64_t padding = 0, int64_t gap_rows = 0, bool outer_guards = true);

// Between a half and twice `scale`, with either sign.
uint16_t random_element(uint64_t place, float scale, solgemm_dtype dtype);

}  // namespace solgemm::test
