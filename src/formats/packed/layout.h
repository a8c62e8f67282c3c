// Lossless 12-bit bf16 weights, for the host and for every kernel. docs/packed.md draws the format.
//
// A weight keeps its low byte. Its high byte, less its row's base, is cut into a nibble and a mask.
// The mask is zero unless the weight is an exception, and few masks are stored.
#pragma once

#include <cstdint>

#include "formats/packed/pool.h"
#include "formats/packed/unit.h"
#include "host_device.h"
#include "integers.h"

namespace solgemm::internal::packed {

// Where the parts of a buffer start, in bytes. Only the last, the pool, has a size that depends on
// the values.
struct Layout {
  int64_t groups = 0;
  int64_t boxes = 0;
  // The up half of a merged gate may start inside a group, and is still read 8 rows at a time.
  int overhang_rows = 0;

  SOLGEMM_HOST_DEVICE static constexpr Layout of(int64_t rows, int64_t columns) {
    return {ceil_div<int64_t>(rows, kUnitRows), ceil_div<int64_t>(columns, kUnitColumns),
            rows % (2 * kUnitRows) == 0 ? 0 : kUnitRows / 2};
  }

  // Along a row.
  [[nodiscard]] SOLGEMM_HOST_DEVICE constexpr int64_t spans() const {
    return ceil_div<int64_t>(boxes, kSpanBoxes);
  }
  [[nodiscard]] SOLGEMM_HOST_DEVICE constexpr int64_t stretches() const {
    return ceil_div<int64_t>(boxes, kStretchBoxes);
  }

  // K is outermost, so that all SMs read one region of DRAM together.
  [[nodiscard]] SOLGEMM_HOST_DEVICE constexpr int64_t row(int64_t row, int64_t box) const {
    return ((box * groups * kUnitRows) + row) * kRowBytes;
  }
  [[nodiscard]] SOLGEMM_HOST_DEVICE constexpr int64_t header() const { return row(0, boxes); }
  // A byte for each row.
  [[nodiscard]] SOLGEMM_HOST_DEVICE constexpr int64_t bases() const {
    return header() + int64_t{sizeof(SpillHeader)};
  }
  // A word: where in the pool the group's mask vectors of this stretch start.
  [[nodiscard]] SOLGEMM_HOST_DEVICE constexpr int64_t start(int64_t group, int64_t stretch) const {
    // The gap also lets the pool start on a whole vector.
    const int64_t padding = (-groups * (2 + stretches() + spans())) & 3;
    const int64_t gap = (int64_t{overhang_rows} * kRowBytes) + (4 * padding);
    return bases() + (groups * kUnitRows) + gap + (4 * ((stretch * groups) + group));
  }
  // A word: a bit for each of the span's mask vectors that is in the pool.
  [[nodiscard]] SOLGEMM_HOST_DEVICE constexpr int64_t bitmap(int64_t group, int64_t span) const {
    return start(group, stretches() + span);
  }
  [[nodiscard]] SOLGEMM_HOST_DEVICE constexpr int64_t pool() const { return bitmap(0, spans()); }
  [[nodiscard]] SOLGEMM_HOST_DEVICE constexpr int64_t bytes(int64_t pooled_vectors) const {
    return pool() + (pooled_vectors * int64_t{sizeof(MaskVector)});
  }
};

}  // namespace solgemm::internal::packed
