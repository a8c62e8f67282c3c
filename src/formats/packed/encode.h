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

// The packed side of packing. The pool may be a spill.
struct Target {
  uint8_t* data;
  Layout layout;
  MaskVector* pool;
  uint32_t capacity;  // which guards the memory against weights that change meanwhile

  template <typename Part>
  [[nodiscard]] SOLGEMM_HOST_DEVICE Part* at(int64_t offset) const {
    return reinterpret_cast<Part*>(data + offset);
  }
};

SOLGEMM_HOST_DEVICE constexpr uint32_t magnitude_of(uint16_t weight) {
  return (weight >> 8) % kMagnitudes;
}

struct Window {
  uint8_t base;
  uint64_t weights;  // of a row, that lie in it
};

// The lowest window that holds the most of a row, given its count of each magnitude.
SOLGEMM_HOST_DEVICE inline Window best_window(const uint64_t* counts) {
  Window best{};
  uint64_t held = 0;
  for (int top = 0; top < kMagnitudes; ++top) {
    held += counts[top] - (top < kWindow ? 0 : counts[top - kWindow]);
    if (top >= kWindow - 1 && held > best.weights) {
      best = {static_cast<uint8_t>(top - (kWindow - 1)), held};
    }
  }
  return best;
}

// One of the 32 shares of a span: the two lanes that have its `vector`th mask vector. What lies
// outside the matrix gets differences of zero.
class ShareEncoder {
 public:
  ShareEncoder() = default;

  // `bases` are those of the group's rows.
  SOLGEMM_HOST_DEVICE ShareEncoder(const Dense& dense, const uint8_t* bases, int64_t group,
                                   int64_t span, int vector)
      : vector_(vector) {
    const int64_t row = (group * kUnitRows) + row_of_lane(first_lane());
    if (row >= dense.rows) return;
    const uint32_t base = bases[row_of_lane(first_lane())];
    SOLGEMM_UNROLL
    for (int lane = 0; lane < MaskVector::kLanes; ++lane) {
      uint32_t high_bytes[kSlices] = {};
      SOLGEMM_UNROLL
      for (int i = 0; i < kLaneWeights; ++i) {
        const int64_t column = (box_in(span) * kUnitColumns) + column_of(first_lane() + lane, i);
        const uint32_t weight = column < dense.columns ? dense.row(row)[column] : base << 8;
        lanes_[lane].low_bytes[i / 4] |= (weight & 0xffU) << (i % 4 * 8);
        high_bytes[i / 4] |= (weight >> 8) << (i % 4 * 8);
      }
      SOLGEMM_UNROLL
      for (int word = 0; word < kSlices / 2; ++word) {
        const auto both = TwoSlices::of(high_bytes[2 * word] - in_every_byte(base),
                                        high_bytes[(2 * word) + 1] - in_every_byte(base));
        lanes_[lane].nibbles[word] = both.nibbles;
        masks_.words[lane][word] = both.masks;
        is_pooled_ = is_pooled_ || both.masks != 0;
      }
    }
  }

  [[nodiscard]] SOLGEMM_HOST_DEVICE bool is_pooled() const { return is_pooled_; }

  // The span's vectors start at `start` of the pool.
  SOLGEMM_HOST_DEVICE void write(const Target& target, int64_t group, int64_t span, uint32_t bitmap,
                                 uint32_t start) const {
    const Layout& layout = target.layout;
    if (vector_ == 0) *target.at<uint32_t>(layout.bitmap(group, span)) = bitmap;
    if (vector_ == 0 && span % kStretchSpans == 0) {
      *target.at<uint32_t>(layout.start(group, span / kStretchSpans)) = start;
    }
    if (box_in(span) >= layout.boxes) return;
    auto* unit = target.at<LaneWeights>(layout.row(group * kUnitRows, box_in(span)));
    unit[first_lane()] = lanes_[0];
    unit[first_lane() + 1] = lanes_[1];
    const uint32_t index = start + vectors_in(bitmap & bits_below(vector_));
    if (is_pooled_ && index < target.capacity) target.pool[index] = masks_;
  }

 private:
  [[nodiscard]] SOLGEMM_HOST_DEVICE int first_lane() const { return vector_ % kUnitVectors * 2; }
  [[nodiscard]] SOLGEMM_HOST_DEVICE int64_t box_in(int64_t span) const {
    return (span * kSpanBoxes) + (vector_ / kUnitVectors);
  }

  int vector_ = 0;
  bool is_pooled_ = false;
  LaneWeights lanes_[2] = {};
  MaskVector masks_ = {};
};

}  // namespace solgemm::internal::packed
