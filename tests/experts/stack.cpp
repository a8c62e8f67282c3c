#include "experts/stack.h"

#include <cmath>

#include "common/sampling.h"
#include "cpu/numbers.h"

namespace solgemm::test {

using common::scramble;

uint16_t random_element(uint64_t place, float scale, solgemm_dtype dtype) {
  const uint64_t random = scramble(place + 1);
  const float magnitude = 0.5F + (static_cast<float>(random >> 48) * (1.5F / 65536));
  return internal::from_float(magnitude * scale, dtype) | (random & 0x8000);
}

GuardedStack stack_of(Memory memory, int64_t experts, int64_t rows, int64_t columns,
                      int64_t padding, int64_t gap_rows, bool outer_guards) {
  const int64_t all_rows = (experts * (rows + gap_rows)) - gap_rows;
  return {experts, rows, gap_rows, {memory, all_rows, columns, {.padding = padding}, outer_guards}};
}

void GuardedStack::randomise(int64_t expert, solgemm_dtype dtype, uint64_t seed,
                             int exceptions_per_1024) {
  const float scale = 1 / std::sqrt(static_cast<float>(matrix.columns()));
  uint64_t place = scramble(scramble(seed) + expert);
  for (int64_t index = 0; index < rows; ++index) {
    for (uint16_t& element : matrix.row((expert * (rows + gap_rows)) + index)) {
      const auto draw = static_cast<int>(scramble(~++place) % 1024);
      const float own = draw < exceptions_per_1024 ? std::ldexp(scale, -20 - (draw % 100)) : scale;
      element = random_element(place, own, dtype);
    }
  }
}

solgemm_dense GuardedStack::dense(int64_t expert) const {
  solgemm_dense view = dense_view(matrix);
  view.rows = rows;
  view.data = matrix.data() + (expert * (rows + gap_rows) * matrix.stride());
  return view;
}

solgemm_dense GuardedStack::dense() const {
  solgemm_dense view = dense(0);
  view.experts = experts;
  view.expert_stride = (rows + gap_rows) * matrix.stride();
  return view;
}

solgemm_expert_matrices GuardedStack::dense_matrices() const {
  return {matrix.data(), matrix.stride(), dense().expert_stride, nullptr};
}

solgemm_expert_matrices GuardedStack::matrices() const {
  return packed ? solgemm_expert_matrices{nullptr, 0, 0, &packed->view} : dense_matrices();
}

}  // namespace solgemm::test
