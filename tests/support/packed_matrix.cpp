#include "support/packed_matrix.h"

#include <stdexcept>

#include "solgemm/solgemm.hpp"

namespace solgemm::test {
namespace {

int64_t packed_words(const GuardedMatrix& weights) {
  const solgemm_dense dense = dense_view(weights);
  size_t bytes = 0;
  detail::check(solgemm_packed_size(&dense, &bytes));
  return static_cast<int64_t>((bytes + 1) / 2);
}

}  // namespace

solgemm_dense dense_view(const GuardedMatrix& matrix) {
  return {.struct_size = sizeof(solgemm_dense),
          .backend = matrix.memory().backend(),
          .dtype = SOLGEMM_BF16,
          .rows = matrix.rows(),
          .columns = matrix.columns(),
          .data = matrix.data(),
          .stride = matrix.stride(),
          .stream = nullptr};
}

PackedMatrix::PackedMatrix(const GuardedMatrix& weights, bool outer_guards)
    : buffer(weights.memory(), 1, packed_words(weights), {}, outer_guards) {
  buffer.upload();
  view.struct_size = sizeof view;
  view.data = buffer.data();
  view.bytes = 2 * buffer.columns();
  const solgemm_dense dense = dense_view(weights);
  detail::check(solgemm_pack(&dense, &view));
  buffer.download();
  if (!buffer.guards_intact()) throw std::runtime_error("packing wrote outside its buffer");
}

}  // namespace solgemm::test
