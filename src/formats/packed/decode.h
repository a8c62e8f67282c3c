// Reads any part of a packed matrix. The kernels that multiply have a faster way of their own.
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
  int64_t pool_offset = 0;  // of its own pool
  uint32_t capacity = 0;    // the same
  int64_t first_row = 0;

  template <typename Part>
  [[nodiscard]] SOLGEMM_HOST_DEVICE const Part* at(int64_t offset) const {
    return reinterpret_cast<const Part*>(data + offset);
  }

  [[nodiscard]] const uint8_t* first_unit() const { return data + layout.row(first_row, 0); }

  [[nodiscard]] SOLGEMM_HOST_DEVICE const SpillHeader* header() const {
    return at<SpillHeader>(layout.header());
  }

  [[nodiscard]] SOLGEMM_HOST_DEVICE Pool own_pool() const {
    return {at<MaskVector>(pool_offset), capacity};
  }

  [[nodiscard]] SOLGEMM_HOST_DEVICE MaskVector mask_vector(uint64_t group, uint64_t span,
                                                           uint32_t vector) const {
    const uint32_t bitmap = *at<uint32_t>(layout.bitmap(group, span));
    if ((bitmap >> vector) % 2 == 0) return {};
    uint32_t index = *at<uint32_t>(layout.start(group, span / kStretchSpans));
    for (uint64_t earlier = span - (span % kStretchSpans); earlier < span; ++earlier) {
      index += vectors_in(*at<uint32_t>(layout.bitmap(group, earlier)));
    }
    index += vectors_in(bitmap & bits_below(vector));
    const Pool pool = header()->spill_or(own_pool());
    return index < pool.capacity ? pool.vectors[index] : MaskVector{};
  }

  // Past the last column it is finite, but not zero.
  [[nodiscard]] SOLGEMM_HOST_DEVICE Vector vector(int64_t row, int64_t column) const {
    const uint64_t own_row = first_row + row;
    const uint64_t box = column / kUnitColumns;
    const int slice = static_cast<int>(column / 16 % kSlices);
    const auto* lanes = at<LaneWeights>(layout.row(own_row, box));
    const uint32_t bases = in_every_byte(data[layout.bases() + own_row]);
    const uint32_t first_vector = (box % kSpanBoxes * kUnitVectors) + (own_row % kUnitRows * 2);
    const MaskVector masks[] = {
        mask_vector(own_row / kUnitRows, box / kSpanBoxes, first_vector),
        mask_vector(own_row / kUnitRows, box / kSpanBoxes, first_vector + 1)};
    Vector vector{};
    SOLGEMM_UNROLL
    for (int lane = 0; lane < kRowLanes; ++lane) {
      const auto& words = masks[lane / MaskVector::kLanes].words[lane % MaskVector::kLanes];
      const TwoSlices both{lanes[lane].nibbles[slice / 2], slice < 2 ? words[0] : words[1]};
      vector.pairs[lane] = weight_pair(lanes[lane].low_bytes[slice],
                                       both.differences(slice) + bases, column / 8 % 2);
    }
    return vector;
  }
};

}  // namespace solgemm::internal::packed
