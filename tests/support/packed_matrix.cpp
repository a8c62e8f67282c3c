#include "support/packed_matrix.h"

#include <stdexcept>

#include "solgemm/solgemm.hpp"

namespace solgemm::test {

solgemm_dense dense_view(const GuardedMatrix& matrix) {
  return {.struct_size = sizeof(solgemm_dense),
          .backend = matrix.memory().backend(),
          .dtype = SOLGEMM_BF16,
          .rows = matrix.rows(),
          .columns = matrix.columns(),
          .data = matrix.data(),
          .stride = matrix.stride(),
          .stream = nullptr,
          .experts = 0,
          .expert_stride = 0};
}

PackedMatrix::PackedMatrix(const solgemm_dense& weights, bool outer_guards)
    : buffer(Memory(static_cast<solgemm_backend>(weights.backend)), 1,
             static_cast<int64_t>(detail::packed_size(weights) + 1) / 2, {}, outer_guards) {
  buffer.upload();
  view = detail::pack(weights, buffer.data(), 2 * buffer.columns());
  buffer.download();
  if (!buffer.guards_intact()) throw std::runtime_error("packing wrote outside its buffer");
}

}  // namespace solgemm::test
