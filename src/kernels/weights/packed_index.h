// What any kernel reads straight from packed buffers: all but the units.
#pragma once

#include <bit>
#include <cstdint>

#include "formats/format.h"
#include "plan/stage_masks.h"

namespace solgemm::internal {

// With all that a kernel would take a microsecond to work out.
struct PackedIndex {
  // From the call's first row on, or from that row's group.
  struct OfWeight {
    const uint8_t* bases;
    const uint32_t* starts;
    const packed::SpillHeader* header;
    packed::Pool own_pool;
  };

  OfWeight weights[2];   // the second is the up weight
  int64_t groups;        // of a whole matrix, and so the words from one span's bitmaps to the next
  int64_t up_groups;     // from the up weight's first to the matrix's end
  int64_t first_bitmap;  // in words from the starts
  uint32_t spans;
  int up_skew;    // rows of its first group that precede the up weight
  int gate_bits;  // of a slot's number: 1 under a gate, else 0
  int slots_log2;
  StageMasks masks;
  int64_t expert_bytes = 0;  // from one matrix of a stack to the next

  static PackedIndex of(const PackedMatrices& matrices, bool gated, const TilePlan& tile,
                        int stage_boxes) {
    const packed::Layout& layout = matrices.first.layout;
    const packed::Matrix& up = gated ? matrices.up : matrices.first;
    const auto of_weight = [&](const packed::Matrix& matrix) {
      return OfWeight{matrix.data + layout.bases() + matrix.first_row,
                      matrix.at<uint32_t>(layout.start(matrix.first_row / packed::kUnitRows, 0)),
                      matrix.header(), matrix.own_pool()};
    };
    const StageMasks masks = StageMasks::of(tile, stage_boxes);
    return {.weights = {of_weight(matrices.first), of_weight(up)},
            .groups = layout.groups,
            .up_groups = layout.groups - (up.first_row / packed::kUnitRows),
            .first_bitmap = layout.stretches() * layout.groups,
            .spans = static_cast<uint32_t>(layout.spans()),
            .up_skew = static_cast<int>(up.first_row % packed::kUnitRows),
            .gate_bits = gated ? 1 : 0,
            .slots_log2 = static_cast<int>(std::bit_width(masks.slots - 1U)),
            .masks = masks};
  }
};

}  // namespace solgemm::internal
