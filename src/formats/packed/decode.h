// Reads any part of a packed matrix. The tuned kernel has a faster way of its own.
#pragma once

#include <cstdint>

#include "formats/packed/layout.h"

namespace solgemm::internal::packed {

// Eight neighbouring weights of a row, from a column that is a multiple of 8.
struct Vector {
  static constexpr int kWeights = 8;
  uint32_t pairs[kWeights / 2];

  SOLGEMM_HOST_DEVICE uint16_t operator[](int i) const { return pairs[i / 2] >> (i % 2 * 16); }
};

// The rows of a buffer from `first_row` on. Whatever the buffer holds, no read leaves it, unless
// it has a sealed header.
struct Matrix {
  const uint8_t* data = nullptr;
  Layout layout;
  uint32_t capacity = 0;  // for exceptions
  int64_t first_row = 0;

  [[nodiscard]] SOLGEMM_HOST_DEVICE const uint32_t* words_at(int64_t offset) const {
    return reinterpret_cast<const uint32_t*>(data + offset);
  }

  [[nodiscard]] SOLGEMM_HOST_DEVICE const SpillHeader* header() const {
    return reinterpret_cast<const SpillHeader*>(data + layout.header());
  }

  [[nodiscard]] SOLGEMM_HOST_DEVICE ExceptionArray own_exceptions() const {
    return {words_at(layout.exceptions()), capacity};
  }

  // As if it had no exception. Past the last column it is finite, but not zero.
  [[nodiscard]] SOLGEMM_HOST_DEVICE Vector usual_vector(int64_t row, int64_t column) const {
    const uint64_t own_row = first_row + row;
    const uint32_t* unit = words_at(layout.unit(own_row / kUnitRows, column / kUnitColumns));
    const uint32_t bases = in_every_byte(data[layout.bases() + own_row]);
    const int slice = static_cast<int>(column / 16 % kSlices);
    Vector vector{};
    SOLGEMM_UNROLL
    for (int pair = 0; pair < 4; ++pair) {
      const uint32_t lane = (own_row % kUnitRows * 4) + pair;
      const uint32_t nibbles = unit[(kUnitWeights / 4) + (lane * 2) + (slice / 2)];
      vector.pairs[pair] = weight_pair(unit[(lane * kSlices) + slice],
                                       high_bytes(nibbles, slice, bases), column / 8 % 2);
    }
    return vector;
  }

  // Calls use(column, xor_bits) for the row's exceptions in [begin, end), which lies in one span.
  template <typename Use>
  SOLGEMM_HOST_DEVICE void for_each_exception(int64_t row, int64_t begin, int64_t end,
                                              const Use& use) const {
    const uint64_t own_row = first_row + row;
    const int64_t span = begin / kSpanColumns;
    const uint32_t* starts =
        words_at(layout.starts()) + (own_row / kListRows * layout.spans()) + span;
    const auto [list, room] = header()->spill_or(own_exceptions());
    const uint32_t list_end = starts[1] < room ? starts[1] : room;
    const auto first_box = static_cast<uint32_t>(begin % kSpanColumns / kUnitColumns);
    uint32_t index = starts[0];
    for (uint32_t above = list_end; index < above;) {
      const uint32_t middle = index + ((above - index) / 2);
      if (Exception{list[middle]}.before(first_box)) {
        index = middle + 1;
      } else {
        above = middle;
      }
    }
    for (; index < list_end; ++index) {
      const Exception exception{list[index]};
      if ((span * kSpanColumns) + (int64_t{exception.box()} * kUnitColumns) >= end) return;
      if (exception.row_in_list() != own_row % kListRows) continue;
      const int64_t column = (span * kSpanColumns) + exception.column_in_span();
      if (column >= begin && column < end) use(column, exception.xor_bits());
    }
  }

  [[nodiscard]] SOLGEMM_HOST_DEVICE Vector vector(int64_t row, int64_t column) const {
    Vector vector = usual_vector(row, column);
    for_each_exception(row, column, column + Vector::kWeights, [&](int64_t at, uint32_t xor_bits) {
      const int shift = at % 2 == 0 ? 8 : 24;
      SOLGEMM_UNROLL
      for (int pair = 0; pair < 4; ++pair) {  // registers have no run-time index
        vector.pairs[pair] ^= pair == at / 2 % 4 ? xor_bits << shift : 0;
      }
    });
    return vector;
  }
};

}  // namespace solgemm::internal::packed
