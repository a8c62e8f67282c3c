#pragma once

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
  bool aligned;       // every row starts on a multiple of 16 bytes
  bool sums_aligned;  // the same of the preactivations
  bool up_first;  // in each 16 weight rows of a gated tile, the 8 up rows precede the 8 gate rows
  Epilogue epilogue;

  static OutputOf of(const Problem& problem) {
    const Epilogue& epilogue = problem.shape.epilogue;
    return {.data = problem.output,
            .stride = problem.output_stride,
            .rows = static_cast<Index>(problem.shape.m),
            .columns = static_cast<Index>(problem.shape.n),
            .aligned = rows_aligned(problem.output, problem.output_stride),
            .sums_aligned = rows_aligned(epilogue.gate_sums, epilogue.sums_stride) &&
                            rows_aligned(epilogue.up_sums, epilogue.sums_stride),
            .up_first = false,
            .epilogue = epilogue};
  }
};

using Output = OutputOf<int>;  // TMA's coordinates have 32 bits

}  // namespace solgemm::internal
