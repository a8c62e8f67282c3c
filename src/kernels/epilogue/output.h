#pragma once

#include <algorithm>
#include <cstdint>

#include "kernels/epilogue/rows.h"
#include "problem.h"

namespace solgemm::internal {

// Where a kernel's results go. It is a policy of KernelParams. `IndexType` counts rows and columns.
template <typename IndexType, typename RowsPolicy = StridedRows>
struct OutputOf {
  using Index = IndexType;
  template <typename Element>
  using Cursor = RowsPolicy::template Cursor<Element>;

  void* data;
  int64_t stride;
  Index rows;
  Index columns;
  uint8_t alignment;  // the bytes that one store may write: 16, or what all rows start and end on
  uint8_t preactivation_alignment;  // the same of the preactivations
  bool up_first;  // in each 16 weight rows of a gated tile, the 8 up rows precede the 8 gate rows
  RowsPolicy row_map;
  Epilogue epilogue;

  // Whether C's rows are made of aligned 16-byte vectors.
  [[nodiscard]] SOLGEMM_HOST_DEVICE constexpr bool in_whole_vectors() const {
    return alignment == kAlignedBytes && columns % (kAlignedBytes / kElementBytes) == 0;
  }

  static OutputOf of(const Problem& problem) {
    const Epilogue& epilogue = problem.shape.epilogue;
    return {.data = problem.output,
            .stride = problem.output_stride,
            .rows = static_cast<Index>(problem.shape.m),
            .columns = static_cast<Index>(problem.shape.n),
            .alignment = store_bytes(problem.output, problem.output_stride, problem.shape.n),
            .preactivation_alignment =
                std::min(store_bytes(epilogue.gate_preactivations, epilogue.preactivation_stride,
                                     problem.shape.n),
                         store_bytes(epilogue.up_preactivations, epilogue.preactivation_stride,
                                     problem.shape.n)),
            .up_first = false,
            .row_map = {},
            .epilogue = epilogue};
  }

 private:
  static uint8_t store_bytes(const void* data, int64_t stride, int64_t columns) {
    if (rows_aligned(data, stride)) return kAlignedBytes;
    return static_cast<uint8_t>(row_alignment(data, stride | columns, kAlignedBytes));
  }
};

}  // namespace solgemm::internal
