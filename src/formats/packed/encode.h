// The steps of packing that the CPU and the GPU share, so that both write the same bytes.
#pragma once

#include <cstdint>

#include "formats/packed/layout.h"

namespace solgemm::internal::packed {

// The dense side of packing and unpacking, already checked.
struct Dense {
  uint16_t* data = nullptr;
  int64_t rows = 0;
  int64_t columns = 0;
  int64_t stride = 0;
  void* stream = nullptr;

  [[nodiscard]] SOLGEMM_HOST_DEVICE Layout layout() const { return Layout::of(rows, columns); }
  [[nodiscard]] SOLGEMM_HOST_DEVICE uint16_t* row(int64_t index) const {
    return data + (index * stride);
  }
};

SOLGEMM_HOST_DEVICE constexpr uint32_t magnitude_of(uint16_t weight) {
  return (weight >> 8) % kMagnitudes;
}

SOLGEMM_HOST_DEVICE constexpr bool is_exception(uint16_t weight, uint32_t base) {
  return magnitude_of(weight) - base >= kWindow;
}

// The lowest window that holds the most of a row, given its count of each magnitude.
template <typename Count>
SOLGEMM_HOST_DEVICE uint8_t best_base(const Count* counts) {
  uint8_t best = 0;
  Count most = 0;
  Count held = 0;
  for (int top = 0; top < kMagnitudes; ++top) {
    held += counts[top] - (top < kWindow ? 0 : counts[top - kWindow]);
    if (top >= kWindow - 1 && held > most) {
      most = held;
      best = top - (kWindow - 1);
    }
  }
  return best;
}

// One lane's part of a unit. What lies outside the matrix is stored as zeros.
class LaneEncoder {
 public:
  // `bases` are those of the whole matrix.
  SOLGEMM_HOST_DEVICE LaneEncoder(const Dense& dense, const uint8_t* bases, int64_t group,
                                  int64_t box, int lane)
      : lane_(lane), group_(group % kListGroups), box_(box % kSpanBoxes) {
    const int64_t row = (group * kUnitRows) + row_of_lane(lane);
    if (row >= dense.rows) return;
    const uint32_t base = bases[row];
    SOLGEMM_UNROLL
    for (int i = 0; i < kLaneWeights; ++i) {
      const int64_t column = (box * kUnitColumns) + column_of(lane, i);
      if (column >= dense.columns) continue;
      const uint16_t weight = dense.row(row)[column];
      const uint32_t offset = (magnitude_of(weight) - base) % kWindow;
      const uint32_t nibble = ((weight >> 8) & 0x80U) | offset;
      const uint32_t placed = nibble << (i % 4 * 8);
      nibbles_[i / 8] |= i / 4 % 2 == 0 ? placed : (placed << 4) | (placed >> 28);
      low_[i / 4] |= (weight & 0xffU) << (i % 4 * 8);
      xor_bits_[i / 4] |= (magnitude_of(weight) ^ (base + offset)) << (i % 4 * 8);
      exceptions_ |= static_cast<uint32_t>(is_exception(weight, base)) << i;
    }
  }

  // A bit for each of the lane's weights.
  [[nodiscard]] SOLGEMM_HOST_DEVICE uint32_t exceptions() const { return exceptions_; }

  SOLGEMM_HOST_DEVICE void write_unit(uint8_t* unit) const {
    auto* words = reinterpret_cast<uint32_t*>(unit);
    SOLGEMM_UNROLL
    for (int slice = 0; slice < kSlices; ++slice) words[(lane_ * kSlices) + slice] = low_[slice];
    words[(kUnitWeights / 4) + (lane_ * 2)] = nibbles_[0];
    words[(kUnitWeights / 4) + (lane_ * 2) + 1] = nibbles_[1];
  }

  // Returns the next index. `end` guards the buffer against weights that change meanwhile.
  SOLGEMM_HOST_DEVICE uint32_t write_exceptions(uint32_t* list, uint32_t index,
                                                uint32_t end) const {
    if (exceptions_ == 0) return index;
    SOLGEMM_UNROLL
    for (int i = 0; i < kLaneWeights; ++i) {
      if ((exceptions_ >> i) % 2 == 0 || index >= end) continue;
      const uint32_t xor_bits = (xor_bits_[i / 4] >> (i % 4 * 8)) & 0xffU;
      list[index++] = Exception::of(box_, group_, lane_, i, xor_bits).bits;
    }
    return index;
  }

 private:
  uint32_t lane_;
  uint32_t group_;
  uint32_t box_;
  uint32_t low_[kSlices] = {};
  uint32_t xor_bits_[kSlices] = {};
  uint32_t nibbles_[kSlices / 2] = {};
  uint32_t exceptions_ = 0;
};

}  // namespace solgemm::internal::packed
