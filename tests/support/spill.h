#pragma once

#include <cstddef>
#include <span>
#include <stdexcept>

#include "formats/packed/layout.h"
#include "packing.h"
#include "support/packed_matrix.h"

namespace solgemm::test {

inline std::span<std::byte> bytes_of(const GuardedMatrix& spill) {
  return std::as_writable_bytes(std::span(spill.data(), spill.columns()));
}

inline solgemm_packed without_a_pool(solgemm_packed view) {
  view.bytes = view.used_bytes = internal::packed::Layout::of(view.rows, view.columns).pool();
  return view;
}

// Cuts the matrix's view down to no room for exceptions, and packs the weights into it afresh.
// Returns the spill, which has just the size it needs.
[[nodiscard]] inline GuardedMatrix spill_exceptions(const GuardedMatrix& weights,
                                                    PackedMatrix& matrix) {
  matrix.buffer.reset();
  matrix.view = without_a_pool(matrix.view);
  const solgemm_dense dense = dense_view(weights);
  const auto bytes = static_cast<int64_t>(internal::packed::spill_size(dense, matrix.view.bytes));
  GuardedMatrix spill(weights.memory(), 1, bytes / 2, {}, true);
  spill.upload();
  internal::packed::pack(dense, matrix.view, bytes_of(spill));
  matrix.buffer.download();
  spill.download();
  if (bytes == 0 || !spill.guards_intact() || !matrix.buffer.guards_intact()) {
    throw std::runtime_error("packing spilled nothing, or wrote outside its buffers");
  }
  return spill;
}

}  // namespace solgemm::test
