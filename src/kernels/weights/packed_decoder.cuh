#pragma once

#include "kernels/pipeline/ring.cuh"
#include "kernels/ptx/memory.cuh"
#include "kernels/weights/masks.cuh"
#include "kernels/weights/packed.h"

namespace solgemm::internal {

// Turns a warp's 16 weight rows of a stage of kBoxes into the A fragments of its MMAs.
// For each tile call locate and open, as far apart as other work allows, then decode each stage.
template <int kBoxes>
class PackedDecoder {
 public:
  using Fragments = uint32_t[kBoxes][packed::kSlices][4];

  // `slot` counts the tile's rows in sixteens.
  template <typename Params>
  __device__ PackedDecoder(const Params& params, int slot)
      : layout_(params.weights), gated_(params.output.epilogue.gated()), slot_(slot) {
    // The MMA's spare rows are never stored. Their lanes all read one place, which is the cheapest.
    // Pinned, or the compiler would work these out again in every step.
    for (int half = 0; half < 2; ++half) {
      const int lane = is_spare(half) ? 0 : ptx::lane();
      ptx::pin(lows_[half] = unit_offset(half) + (lane * kVectorBytes));
      ptx::pin(nibbles_[half] = unit_offset(half) + packed::kUnitWeights + (lane * 8));
    }
    ptx::pin(masks_ = ptx::shared_base() + params.pipeline.shared.scratch + masks_offset(kBoxes) +
                      mask_word_offset(2 * slot, is_spare(0) ? 0 : 2 * ptx::lane()));
  }

  __device__ void locate(int tile_column) {
#pragma unroll
    for (int half = 0; half < 2; ++half) {
      const int group = (tile_column / kGroupRows) + tile_group(half);
      const int row = (group * kGroupRows) + packed::row_of_lane(ptx::lane());
      located_bases_[half] =
          ptx::load_constant_byte_if(group < layout_.groups, layout_.indexes[half].bases + row);
    }
  }

  __device__ void open() {
    for (int half = 0; half < 2; ++half) bases_[half] = packed::in_every_byte(located_bases_[half]);
  }

  __device__ __forceinline__ void decode(const Ring& ring, Fragments& fragments) const {
    const auto own_masks = [&](int box) {
      return masks_ + (((ring.token_stage() * kBoxes) + box) * layout_.mask_box_stride);
    };
    uint2 nibbles[2][kBoxes];
    uint4 masks[kBoxes];
    uint4 lows[2][kBoxes];
    for_each_unit([&](int half, int box) {
      const uint32_t start = ring.weights() + (box * layout_.box_stride);
      nibbles[half][box] = ptx::load_shared_pair(start + nibbles_[half]);
      if (half == 0) masks[box] = ptx::load_shared_vector(own_masks(box));
      lows[half][box] = ptx::load_shared_vector(start + lows_[half]);
    });
    for_each_unit([&](int half, int box) {
      const auto put = [&](int slice, uint32_t nibble_word, uint32_t mask_word, uint32_t low) {
        decode_slice(fragments[box][slice], half, slice, low, nibble_word, mask_word, bases_[half]);
      };
      const auto [x, y, z, w] = masks[box];
      put(0, nibbles[half][box].x, half == 0 ? x : z, lows[half][box].x);
      put(1, nibbles[half][box].x, half == 0 ? x : z, lows[half][box].y);
      put(2, nibbles[half][box].y, half == 0 ? y : w, lows[half][box].z);
      put(3, nibbles[half][box].y, half == 0 ? y : w, lows[half][box].w);
      if (half == 1) ptx::clear_shared_vector_if((x | y | z | w) != 0, own_masks(box));
    });
    __syncwarp();  // one lane will free the stage for all
#pragma unroll
    for (int i = 0; i < kBoxes * packed::kSlices; ++i) {
      for (uint32_t& pair : fragments[i / packed::kSlices][i % packed::kSlices]) ptx::pin(pair);
    }
  }

 private:
  template <typename Use>
  __device__ __forceinline__ static void for_each_unit(const Use& use) {
#pragma unroll
    for (int unit = 0; unit < 2 * kBoxes; ++unit) use(unit % 2, unit / 2);
  }

  [[nodiscard]] __device__ int tile_group(int half) const {
    return gated_ ? slot_ : (2 * slot_) + half;
  }

  [[nodiscard]] __device__ bool is_spare(int half) const {
    return tile_group(half) >= layout_.tile_groups;
  }

  [[nodiscard]] __device__ uint32_t unit_offset(int half) const {
    if (is_spare(half)) return 0;
    return (tile_group(half) * packed::kUnitBytes) + (gated_ ? half * layout_.up_offset : 0);
  }

  const PackedWeights& layout_;
  bool gated_;
  int slot_;
  uint32_t lows_[2] = {};
  uint32_t nibbles_[2] = {};
  uint32_t masks_ = 0;
  uint32_t located_bases_[2] = {};
  uint32_t bases_[2] = {};
};

}  // namespace solgemm::internal
