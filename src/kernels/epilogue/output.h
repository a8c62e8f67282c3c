#pragma once

#include <algorithm>
#include <cstdint>

#include "problem.h"

namespace solgemm::internal {

// Where a kernel's results go. `Index` counts rows and columns.
template <typename Index>
struct OutputOf {
  void* data;
  int64_t stride;
  Index rows;
  Index columns;
  uint8_t alignment;  // the bytes that one store may write: 16, or what all rows start and end on
  uint8_t sums_alignment;  // the same of the preactivations
  bool up_first;  // in each 16 weight rows of a gated tile, the 8 up rows precede the 8 gate rows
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
            .sums_alignment =
                std::min(store_bytes(epilogue.gate_sums, epilogue.sums_stride, problem.shape.n),
                         store_bytes(epilogue.up_sums, epilogue.sums_stride, problem.shape.n)),
            .up_first = false,
            .epilogue = epilogue};
  }

 private:
  static uint8_t store_bytes(const void* data, int64_t stride, int64_t columns) {
    if (rows_aligned(data, stride)) return kAlignedBytes;
    return static_cast<uint8_t>(row_alignment(data, stride | columns, kAlignedBytes));
  }
};

using Output = OutputOf<int>;  // TMA's coordinates have 32 bits

}  // namespace solgemm::internal
