// The device side of packed weights: the producer's copies, and the consumers' MMA operand.
#pragma once

#include "kernels/tiled/ring.cuh"
#include "kernels/weights/exceptions.cuh"
#include "kernels/weights/packed.h"

namespace solgemm::internal {

// Fetches a stage of the tile that starts at `column`.
template <typename Transport>
__device__ void fetch_weights(const PackedParams& params, ptx::TmaCopy copy, int first_box,
                              int column) {
  Transport::load_3d(copy, column / kGroupRows, first_box);
  if (!params.tiled.output.epilogue.gated()) return;
  copy.map = &params.maps.up_weights;
  copy.destination += params.weights.up_offset;
  Transport::load_3d(copy, column / kGroupRows, first_box);
}

// Turns a warp's 16 weight rows of a stage of kBoxes into the A fragments of its MMAs.
//
// An exception is a weight with a base of its own. So the warp keeps a base for every weight of the
// next stage in shared memory, where an exception's box and place are its address. A narrow tile
// feels every branch, so each lane puts in and takes out one exception a stage without any. Only a
// stage with over 16 in one group takes the slow way.
//
// For each tile call locate, request and open; then decode and catch_up for each stage.
template <int kBoxes>
class PackedDecoder {
 public:
  using Fragments = uint32_t[kBoxes][packed::kSlices][4];

  // `slot` counts the tile's rows in sixteens.
  __device__ PackedDecoder(const PackedParams& params, int slot)
      : layout_(params.weights),
        gated_(params.tiled.output.epilogue.gated()),
        slot_(slot),
        scratch_(shared_base() + params.tiled.shared.scratch + (slot * kScratchBytes)),
        exceptions_(layout_, scratch_ + (2 * kHalfBases)) {
    // Pinned, or the compiler would work them out again in every step.
    for (int half = 0; half < 2; ++half) {
      ptx::pin(low_offsets_[half] = unit_offset(half) + (ptx::lane() * kVectorBytes));
    }
    ptx::pin(to_nibbles_ = packed::kUnitWeights - (ptx::lane() * 8));
    ptx::pin(own_bases_ = scratch_ + (ptx::lane() * kVectorBytes));
    ptx::pin(own_half_bases_ = scratch_ + (Walk::own_half() * kHalfBases));
  }

  __device__ void locate(int tile_column) {
    const auto group_of = [&](int half) {
      const int group = (tile_column / kGroupRows) + tile_group(half);
      return tile_group(half) < layout_.tile_groups && group < layout_.groups ? group : -1;
    };
    exceptions_.locate(group_of(Walk::own_half()));
#pragma unroll
    for (int half = 0; half < 2; ++half) {
      const int row = (group_of(half) * kGroupRows) + (ptx::lane() / 4);
      located_bases_[half] = ptx::load_constant_if(row >= 0, layout_.indexes[half].bases + row);
    }
  }

  __device__ void request() {
    exceptions_.request();
    for (int half = 0; half < 2; ++half) {
      row_bases_[half] = packed::in_every_byte(located_bases_[half]);
    }
  }

  __device__ __forceinline__ void open() {
    exceptions_.open();
    for_each_unit([&](int half, int box) { bases_[half][box] = {}; });  // dead between tiles
    placed_ = false;
    stale_ = true;
    catch_up(0);
  }

  // Of the stage that starts at `first_box`, and prepares the bases of the next.
  __device__ __forceinline__ void decode(uint32_t stage, int first_box, Fragments& fragments) {
    uint2 nibbles[2][kBoxes];
    uint4 lows[2][kBoxes];
    for_each_unit([&](int half, int box) {
      const uint32_t address =
          stage + low_offsets_[half] + (box * layout_.tile_groups * packed::kUnitBytes);
      nibbles[half][box] = ptx::load_shared_pair(address + to_nibbles_);
      const bool changed = (changed_by_ & (kHalfLanes << (half * Walk::kHalfWarp))) != 0;
      ptx::load_shared_vector_if(changed, own_bases(half, box), bases_[half][box]);
      lows[half][box] = ptx::load_shared_vector(address);
    });
    __syncwarp();
    ptx::store_shared_byte_if(placed_, place_, replaced_base_);
    const bool due = exceptions_.before(first_box + (2 * kBoxes));
    changed_by_ = __ballot_sync(~0U, placed_ || due);
    placed_ = due;
    place_ = address_of(exceptions_.current());
    __syncwarp();
    put_in(exceptions_.current());
    exceptions_.advance_if(placed_);
    __syncwarp();
    for_each_unit([&](int half, int box) {
      const auto put = [&](int slice, uint32_t word, uint32_t base, uint32_t low) {
        const uint32_t high = packed::high_bytes(word, slice, base);
        fragments[box][slice][half] = packed::weight_pair(low, high, 0);
        fragments[box][slice][half + 2] = packed::weight_pair(low, high, 1);
      };
      put(0, nibbles[half][box].x, bases_[half][box].x, lows[half][box].x);
      put(1, nibbles[half][box].x, bases_[half][box].y, lows[half][box].y);
      put(2, nibbles[half][box].y, bases_[half][box].z, lows[half][box].z);
      put(3, nibbles[half][box].y, bases_[half][box].w, lows[half][box].w);
    });
#pragma unroll
    for (int i = 0; i < kBoxes * packed::kSlices; ++i) {
      for (uint32_t& pair : fragments[i / packed::kSlices][i % packed::kSlices]) ptx::pin(pair);
    }
  }

  // Finishes the bases of the stage that starts at `first_box`, if decode could not.
  __device__ __forceinline__ void catch_up(int first_box) {
    const int end_box = first_box + kBoxes;
    if (!__any_sync(~0U, stale_ || exceptions_.before(end_box) || exceptions_.starved())) return;
    changed_by_ = ~0U;
    if (stale_) {
      uint32_t own_base = 0;
      ptx::load_shared_byte_if(placed_, place_, own_base);
      __syncwarp();
      for_each_unit([&](int half, int box) {
        const uint32_t base = row_bases_[half];
        ptx::store_shared_vector(own_bases(half, box), {base, base, base, base});
      });
      __syncwarp();
      put_in(own_base);
    }
    stale_ = false;
#pragma unroll 1
    while (true) {
      exceptions_.turn_windows();
      const bool due = exceptions_.before(end_box);
      if (!__any_sync(~0U, due)) break;
      ptx::store_shared_byte_if(due, address_of(exceptions_.current()), exceptions_.current());
      exceptions_.advance_if(due);
      stale_ = true;
    }
    __syncwarp();
  }

 private:
  static constexpr int kHalfBases = kBoxes * packed::kUnitWeights;
  static constexpr uint32_t kHalfLanes = 0xffff;
  static constexpr int kScratchBytes = kBoxes * kDecoderBytesABox;
  using Walk = ExceptionWalk<kBoxes * 64>;
  static_assert(kScratchBytes == 2 * (kHalfBases + Walk::kHalfBytes));

  template <typename Use>
  __device__ __forceinline__ static void for_each_unit(const Use& use) {
#pragma unroll
    for (int unit = 0; unit < 2 * kBoxes; ++unit) use(unit % 2, unit / 2);
  }

  [[nodiscard]] __device__ int tile_group(int half) const {
    return gated_ ? slot_ : (2 * slot_) + half;
  }

  // The MMA's spare rows decode the tile's first group again, and are never stored.
  [[nodiscard]] __device__ uint32_t unit_offset(int half) const {
    if (tile_group(half) >= layout_.tile_groups) return 0;
    return (tile_group(half) * packed::kUnitBytes) + (gated_ ? half * layout_.up_offset : 0);
  }

  [[nodiscard]] __device__ uint32_t own_bases(int half, int box) const {
    return own_bases_ + (half * kHalfBases) + (box * packed::kUnitWeights);
  }

  [[nodiscard]] __device__ uint32_t address_of(uint32_t exception) const {
    return own_half_bases_ + ((exception >> packed::kPlaceShift) % kHalfBases);
  }

  __device__ void put_in(uint32_t base) {
    ptx::load_shared_byte_if(placed_, place_, replaced_base_);
    ptx::store_shared_byte_if(placed_, place_, base);
  }

  const PackedLayout& layout_;
  bool gated_;
  int slot_;
  uint32_t scratch_;
  Walk exceptions_;
  uint32_t low_offsets_[2] = {};
  uint32_t to_nibbles_ = 0;
  uint32_t own_bases_ = 0;
  uint32_t own_half_bases_ = 0;
  uint32_t located_bases_[2] = {};
  uint32_t row_bases_[2] = {};
  // Shared memory's bandwidth is scarce, so these are read again only if a lane changed them.
  uint4 bases_[2][kBoxes] = {};
  uint32_t changed_by_ = 0;
  // The lane's own exception in the next stage's bases, if `placed_`.
  bool placed_ = false;
  uint32_t place_ = 0;
  uint32_t replaced_base_ = 0;
  bool stale_ = true;  // the bases also hold others, which no lane will take out
};

}  // namespace solgemm::internal
