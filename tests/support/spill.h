#pragma once

#include <cstdint>
#include <span>
#include <stdexcept>

#include "packing.h"
#include "support/packed_matrix.h"

namespace solgemm::test {

inline std::span<uint32_t> words_of(const GuardedMatrix& spill) {
  return {reinterpret_cast<uint32_t*>(spill.data()), static_cast<size_t>(spill.columns() / 2)};
}

// Cuts the matrix's view down to no room for exceptions, and packs the weights into it afresh.
// Returns the spill, which has just the size it needs.
[[nodiscard]] inline GuardedMatrix spill_exceptions(const GuardedMatrix& weights,
                                                    PackedMatrix& matrix) {
  matrix.buffer.reset();
  matrix.view.bytes -= sizeof(uint32_t) * matrix.view.exceptions;
  const solgemm_dense dense = dense_view(weights);
  const auto bytes = static_cast<int64_t>(internal::packed::spill_size(dense, matrix.view.bytes));
  GuardedMatrix spill(weights.memory(), 1, bytes / 2, {}, true);
  spill.upload();
  internal::packed::pack(dense, matrix.view, words_of(spill));
  matrix.buffer.download();
  spill.download();
  if (bytes == 0 || !spill.guards_intact() || !matrix.buffer.guards_intact()) {
    throw std::runtime_error("packing spilled nothing, or wrote outside its buffers");
  }
  return spill;
}

}  // namespace solgemm::test
