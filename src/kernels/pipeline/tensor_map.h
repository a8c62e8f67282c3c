#pragma once

#include <cuda.h>

#include <cstdint>
#include <initializer_list>

#include "gpu.h"
#include "problem.h"

namespace solgemm::internal {

struct Dimension {
  int64_t extent;
  uint64_t stride_bytes;
  int box;
};

enum class MapKind : uint8_t {
  kSwizzled,  // 16-bit elements, which land as the MMA reads them
  kWords      // 64-bit elements, which land as they lie
};

// The innermost dimension first. Elements outside the extents arrive as zeros.
CUtensorMap encode_map(const void* data, MapKind kind, std::initializer_list<Dimension> dimensions,
                       Kernel reader, bool promotes = false);

// A matrix of one row may have any stride, but a map's must be a multiple of 16 bytes.
uint64_t row_bytes(const InputMatrix& matrix);

// Fetches one box of `box_rows` rows.
CUtensorMap matrix_map(const InputMatrix& matrix, int64_t rows, int64_t k, int box_rows,
                       Kernel reader);

}  // namespace solgemm::internal
