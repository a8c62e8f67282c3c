// How a consumer gets its fragments. Each tile takes open. Then each step of 16 along K takes
// start_step, and that step's fragments.
#pragma once

#include <cstdint>

#include "kernels/portable/ring.cuh"
#include "kernels/portable/schedule.cuh"
#include "kernels/weights/packed_unit.cuh"

namespace solgemm::internal::portable {

// A warp's rows of a dense operand, which start `offset` bytes into a stage.
template <int kLineBytes>
class DenseReader {
 public:
  __device__ DenseReader(uint32_t offset, int lane_row, int lane_chunk)
      : offset_(offset + chunk_offset<kLineBytes>(lane_row, lane_chunk)) {
    ptx::pin(offset_);
  }

  [[nodiscard]] __device__ ptx::Fragment fragment(uint32_t stage, int step, int index) const {
    constexpr int kStepBytes = kFragment * kElementSize;
    return ptx::load_fragment(((stage + offset_) ^ (step % 4 * kStepBytes)) +
                              (step / 4 * 4 * kStepBytes) + (index * kFragment * kLineBytes));
  }

 private:
  uint32_t offset_;
};

// The halves of a fragment are two groups of tokens.
template <Variant kWarp>
class Tokens {
 public:
  __device__ explicit Tokens(int first)
      : reader_(0, first + (lane() / 16 * kGroup) + (lane() % kGroup), lane() / kGroup % 2) {}

  // Loaded so that each half lands in neighbouring registers, as the MMA wants it.
  [[nodiscard]] __device__ ptx::Fragment fragment(uint32_t stage, int step, int index) const {
    const ptx::Fragment loaded = reader_.fragment(stage, step, index);
    return {{loaded.quarter[0], loaded.quarter[2], loaded.quarter[1], loaded.quarter[3]}};
  }

 private:
  DenseReader<kWarp.line_bytes()> reader_;
};

template <Variant kWarp>
class DenseWeightReader : public DenseReader<kWarp.line_bytes()> {
 public:
  __device__ DenseWeightReader(const Params& params, int first_row)
      : DenseReader<kWarp.line_bytes()>(params.weights_offset, first_row + (lane() % kFragment),
                                        lane() / kFragment) {}

  __device__ static void open(const auto& /*tiles*/) {}
  __device__ static void start_step(uint32_t /*stage*/, int /*step*/) {}
};

template <Variant kWarp>
class PackedWeightReader {
 public:
  __device__ PackedWeightReader(const Params& params, int first_row)
      : params_(params),
        first_row_(first_row),
        offset_(params.weights_offset + (first_row / kGroup * kWarp.weight_group_bytes()) +
                (lane() * sizeof(packed::LaneWeights))) {
#pragma unroll
    for (int group = 0; group < kGroups; ++group) {
      readers_[group] = {params.index, (first_row / kGroup) + group};
    }
  }

  __device__ __forceinline__ void open(const auto& tiles) {
    const WideTile tile = tiles.tile();
    const bool gated = params_.output.epilogue.gated();
    const int64_t column = tile.column + (gated ? first_row_ / 2 : first_row_);
#pragma unroll
    for (int group = 0; group < kGroups; ++group) {
      const int64_t row =
          column + ((gated ? group / 2 : group) * kGroup) + packed::row_of_lane(lane());
      const uint8_t* bases =
          params_.index.weights[group % 2].bases + (tile.expert * params_.expert_bytes);
      bases_[group] = ptx::load_constant_byte_if(row < params_.output.columns, bases + row);
    }
#pragma unroll
    for (uint32_t& base : bases_) base = packed::in_every_byte(base);
  }

  __device__ __forceinline__ void start_step(uint32_t stage, int step) {
    if (step % packed::kSlices != 0) return;
    const int box = step / packed::kSlices;
    const uint32_t masks = stage + params_.masks_offset;
#pragma unroll
    for (int group = 0; group < kGroups; ++group) {
      if (box == 0) entries_[group] = readers_[group].entries(masks);
      units_[group].load(stage + offset_ + (((group * kBoxes) + box) * packed::kUnitBytes));
    }
#pragma unroll
    for (int group = 0; group < kGroups; ++group) {
      units_[group].masks = readers_[group].load_masks(masks, entries_[group].of_box[box]);
    }
  }

  [[nodiscard]] __device__ __forceinline__ ptx::Fragment fragment(uint32_t /*stage*/, int step,
                                                                  int index) const {
    ptx::Fragment fragment;
#pragma unroll
    for (int half = 0; half < 2; ++half) {
      const int group = (2 * index) + half;
      units_[group].decode(fragment.quarter, half, step % packed::kSlices, bases_[group]);
    }
    return fragment;
  }

 private:
  static constexpr int kBoxes = kWarp.boxes();
  static constexpr int kGroups = kWarp.rows / kGroup;

  const Params& params_;
  int first_row_;
  uint32_t offset_;
  MaskReader<kBoxes> readers_[kGroups];
  uint32_t bases_[kGroups] = {};
  MaskReader<kBoxes>::Entries entries_[kGroups] = {};
  LoadedUnit units_[kGroups] = {};
};

}  // namespace solgemm::internal::portable
