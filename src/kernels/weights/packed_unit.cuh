// How every kernel decodes packed weights. It has no branch, so it takes the same time whatever
// they are, and a lane reads masks only if it has any.
#pragma once

#include <cstddef>

#include "kernels/ptx/memory.cuh"
#include "kernels/ptx/threads.cuh"
#include "kernels/weights/packed_index.h"

namespace solgemm::internal {

// A lane's part of a unit, with its masks.
struct LoadedUnit {
  uint2 low_bytes[packed::kSlices / 2];
  uint2 nibbles;
  uint2 masks;

  // All but the masks, from the lane's own place.
  __device__ __forceinline__ void load(uint32_t weights) {
    nibbles = ptx::load_shared_pair(weights + offsetof(packed::LaneWeights, nibbles));
    low_bytes[0] = ptx::load_shared_pair(weights);
    low_bytes[1] = ptx::load_shared_pair(weights + sizeof(uint2));
  }

  // Fills in the lane's two registers of an A fragment, for the lower or upper 8 of its rows.
  // `bases` has the row's base in every byte.
  __device__ __forceinline__ void decode(uint32_t (&fragment)[4], int half, int slice,
                                         uint32_t bases) const {
    const auto word = [](uint2 pair, int i) { return i == 0 ? pair.x : pair.y; };
    const uint32_t low = word(low_bytes[slice / 2], slice % 2);
    const packed::TwoSlices both{word(nibbles, slice / 2), word(masks, slice / 2)};
    fragment[half] = packed::weight_pair(low, both.differences(slice) + bases, 0);
    fragment[half + 2] = packed::weight_pair(low, both.differences(slice) + bases, 1);
  }
};

// Finds a lane's masks of one of a tile's groups in shared memory.
template <int kStageBoxes>
class MaskReader {
 public:
  // Of the lane's slot, from the stage's directory.
  struct Entries {
    uint32_t of_box[kStageBoxes];
  };

  // It is for a group that the tile lacks, and reads where that costs least.
  MaskReader() = default;

  // `group` counts the tile's, in which gate and up alternate.
  __device__ MaskReader(const PackedIndex& index, int group) {
    const bool is_up = (group & index.gate_bits) != 0;
    const uint32_t lane = ptx::lane() + (is_up ? index.up_skew * packed::kRowLanes : 0);
    const uint32_t slot = (group ^ index.gate_bits) + (lane / packed::kLanes * 2);
    entries_ = slot * sizeof(Entries);
    shift_ = kNoBits - 1 - (lane % packed::kLanes / packed::MaskVector::kLanes);
  }

  [[nodiscard]] __device__ __forceinline__ Entries entries(uint32_t masks) const {
    Entries found;
    const uint32_t own = masks + entries_;
    if constexpr (kStageBoxes == 1) {
      found = {ptx::load_shared_word(own)};
    } else if constexpr (kStageBoxes == 2) {
      const uint2 pair = ptx::load_shared_pair(own);
      found = {pair.x, pair.y};
    } else {
#pragma unroll
      for (int i = 0; i < kStageBoxes; i += 4) {
        const uint4 four = ptx::load_shared_vector(own + (i * StageMasks::kEntryBytes));
        memcpy(&found.of_box[i], &four, sizeof four);
      }
    }
    return found;
  }

  [[nodiscard]] __device__ __forceinline__ uint2 load_masks(uint32_t masks, uint32_t entry) const {
    const uint32_t up_to_own = __funnelshift_lc(0, entry, shift_);
    const uint32_t after_own = (entry >> packed::kUnitVectors) + __popc(up_to_own);
    const uint32_t own_words = ptx::lane() % packed::MaskVector::kLanes * sizeof(uint2);
    return ptx::load_shared_pair_if(
        static_cast<int>(up_to_own) < 0,
        masks + own_words + ((after_own - 1) * StageMasks::kVectorBytes));
  }

 private:
  static constexpr uint32_t kNoBits = 32;

  uint32_t entries_ = 0;
  uint32_t shift_ = kNoBits;  // that brings the lane's bit of an entry to the top
};

}  // namespace solgemm::internal
