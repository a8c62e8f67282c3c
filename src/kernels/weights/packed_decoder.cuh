#pragma once

#include "kernels/ptx/threads.cuh"
#include "kernels/weights/packed.h"
#include "kernels/weights/packed_unit.cuh"

namespace solgemm::internal {

// Turns a warp's packed rows of a tuned kernel's stage into the A fragments of its MMAs. It has two
// groups of rows, or only the lower one. For each tile call locate and open, as far apart as other
// work allows, and then load and decode each box.
template <int kGroups, int kBoxes>
class PackedDecoder {
 public:
  struct Box {
    LoadedUnit units[kGroups];
  };

  struct Directory {
    MaskReader<kBoxes>::Entries entries[kGroups];
  };

  // `first_group` counts a tile's groups, in which gate and up alternate.
  template <typename Params>
  __device__ PackedDecoder(const Params& params, int first_group)
      : layout_(params.weights),
        gated_(params.output.epilogue.gated()),
        first_group_(first_group),
        columns_(params.output.columns) {}

  // Once, after the first locate.
  __device__ void find_places() {
#pragma unroll
    for (int half = 0; half < kGroups; ++half) {
      // The MMA's spare rows are never stored. Their lanes all read one place, which is cheapest.
      if (group(half) < layout_.tile_groups) {
        const int lane = (group(half) * kWarpThreads) + ptx::lane();
        weights_[half] =
            (is_up(half) ? layout_.up_offset : 0) + (lane * sizeof(packed::LaneWeights));
        readers_[half] = {layout_.index, first_group_ + half};
      }
      ptx::pin(weights_[half]);  // or the compiler would work it out again for every box
    }
    // A copy, or ptxas would keep it among the few registers that a thread starts with, and spill.
    located_base_ = __shfl_sync(~0U, located_base_, ptx::lane());
  }

  // The lanes of a row take a half each, so that one register waits.
  __device__ void locate(int tile_column, int expert) {
    const int half = ptx::lane() % kGroups;
    const int row = tile_column + (group(half) * kGroupRows) + packed::row_of_lane(ptx::lane());
    const uint8_t* bases =
        layout_.index.weights[is_up(half) ? 1 : 0].bases + (expert * layout_.index.expert_bytes);
    located_base_ = ptx::load_constant_byte_if(row < columns_, bases + row);
  }

  __device__ void open() {
#pragma unroll
    for (int half = 0; half < kGroups; ++half) {
      const int holder = (ptx::lane() & -kGroups) + half;
      bases_[half] = packed::in_every_byte(__shfl_sync(~0U, located_base_, holder));
    }
  }

  [[nodiscard]] __device__ __forceinline__ Directory directory(uint32_t masks) const {
    Directory found;
#pragma unroll
    for (int half = 0; half < kGroups; ++half) found.entries[half] = readers_[half].entries(masks);
    return found;
  }

  // Both take where the stage's weights or masks start, and the box's number in it.
  __device__ __forceinline__ void load_weights(Box& box, uint32_t weights, int number) const {
#pragma unroll
    for (int half = 0; half < kGroups; ++half) {
      box.units[half].load(weights + (number * layout_.box_stride) + weights_[half]);
    }
  }

  __device__ __forceinline__ void load_masks(Box& box, uint32_t masks, int number,
                                             const Directory& directory) const {
#pragma unroll
    for (int half = 0; half < kGroups; ++half) {
      box.units[half].masks =
          readers_[half].load_masks(masks, directory.entries[half].of_box[number]);
    }
  }

  __device__ __forceinline__ void decode(const Box& box, int slice, uint32_t (&fragment)[4]) const {
#pragma unroll
    for (int half = 0; half < kGroups; ++half) {
      box.units[half].decode(fragment, half, slice, bases_[half]);
    }
    if constexpr (kGroups == 1) fragment[1] = ptx::any_bits(), fragment[3] = ptx::any_bits();
  }

 private:
  // Among those of its own weight.
  [[nodiscard]] __device__ int group(int half) const {
    return gated_ ? (first_group_ + half) / 2 : first_group_ + half;
  }

  [[nodiscard]] __device__ bool is_up(int half) const {
    return gated_ && (first_group_ + half) % 2 == 1;
  }

  const PackedWeights& layout_;
  bool gated_;
  int first_group_;
  const int& columns_;
  uint32_t weights_[kGroups] = {};
  MaskReader<kBoxes> readers_[kGroups];
  uint32_t located_base_ = 0;
  uint32_t bases_[kGroups] = {};
};

}  // namespace solgemm::internal
