// How a consumer gets its fragments. prepare readies a run of a tile's stages, and returns where
// that ends. Then each step of 16 along K takes start_step, and that step's fragments.
#pragma once

#include <cstdint>

#include "kernels/portable/exceptions.cuh"
#include "kernels/portable/ring.cuh"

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
  __device__ DenseWeightReader(const Params& params, int /*consumer*/, int first_row)
      : DenseReader<kWarp.line_bytes()>(params.weights_offset, first_row + (lane() % kFragment),
                                        lane() / kFragment) {}

  __device__ static uint32_t prepare(uint32_t /*tile*/, uint32_t /*number*/) { return UINT32_MAX; }
  __device__ static void start_step(uint32_t /*stage*/, uint32_t /*number*/, int /*step*/) {}
};

template <Variant kWarp>
class PackedWeightReader {
 public:
  __device__ PackedWeightReader(const Params& params, int consumer, int first_row)
      : params_(params),
        first_row_(first_row),
        offset_(params.weights_offset + (first_row / kGroup * kWarp.weight_group_bytes())),
        exceptions_(params,
                    ptx::shared_base() + kRingBarrierBytes + (consumer * kWarp.scratch_bytes())) {}

  __device__ __forceinline__ uint32_t prepare(uint32_t tile, uint32_t number) {
    const uint32_t in_span = number % kSpanStages;
    if (in_span == 0) open(tile_at(params_, tile), number / kSpanStages);
    return number - in_span + exceptions_.catch_up(in_span);
  }

  __device__ __forceinline__ void start_step(uint32_t stage, uint32_t number, int step) {
    if (step % packed::kSlices != 0) return;
#pragma unroll
    for (int i = 0; i < kFragments; ++i) masks_[i] = exceptions_.masks(step / packed::kSlices, i);
#pragma unroll
    for (int group = 0; group < 2 * kFragments; ++group) {
      const uint32_t unit =
          stage + offset_ + (((group * kBoxes) + (step / packed::kSlices)) * packed::kUnitBytes);
      nibbles_[group] = ptx::load_shared_pair(unit + packed::kUnitWeights + (8 * lane()));
      lows_[group] = ptx::load_shared_vector(unit + (kVectorBytes * lane()));
    }
#pragma unroll
    for (int i = 0; i < kFragments; ++i)
      exceptions_.clear_masks(step / packed::kSlices, i, masks_[i]);
    if (step / packed::kSlices == kBoxes - 1) {
      __syncwarp();
      exceptions_.set_masks((number % kSpanStages) + 1);
    }
  }

  [[nodiscard]] __device__ __forceinline__ ptx::Fragment fragment(uint32_t /*stage*/, int step,
                                                                  int index) const {
    const int slice = step % packed::kSlices;
    const uint4 masks = masks_[index];
    ptx::Fragment fragment;
#pragma unroll
    for (int half = 0; half < 2; ++half) {
      const int group = (2 * index) + half;
      const uint32_t nibbles = slice < 2 ? nibbles_[group].x : nibbles_[group].y;
      const uint32_t mask_word = word(masks, (2 * half) + (slice / 2));
      decode_slice(fragment.quarter, half, slice, word(lows_[group], slice), nibbles, mask_word,
                   bases_[group]);
    }
    return fragment;
  }

 private:
  static constexpr uint32_t kSpanStages = ExceptionMasks<kWarp>::kSpanStages;
  static constexpr int kBoxes = kWarp.boxes();
  static constexpr int kFragments = kWarp.rows / kFragment;

  __device__ static uint32_t word(uint4 words, int i) {
    const uint32_t all[] = {words.x, words.y, words.z, words.w};
    return all[i];
  }

  __device__ __forceinline__ void open(const WideTile& tile, uint32_t span) {
    const bool gated = params_.output.epilogue.gated();
    const int64_t column = tile.column + (gated ? first_row_ / 2 : first_row_);
#pragma unroll
    for (int group = 0; group < 2 * kFragments; ++group) {
      const int64_t row =
          column + ((gated ? group / 2 : group) * kGroup) + packed::row_of_lane(lane());
      const uint8_t* bases = gated ? params_.packed[group % 2].bases : params_.packed[0].bases;
      bases_[group] = ptx::load_constant_byte_if(row < params_.output.columns, bases + row);
    }
    exceptions_.open(column, span);
#pragma unroll
    for (uint32_t& base : bases_) base = packed::in_every_byte(base);
  }

  const Params& params_;
  int first_row_;
  uint32_t offset_;
  ExceptionMasks<kWarp> exceptions_;
  uint32_t bases_[2 * kFragments] = {};
  uint4 masks_[kFragments] = {};
  uint2 nibbles_[2 * kFragments] = {};
  uint4 lows_[2 * kFragments] = {};
};

}  // namespace solgemm::internal::portable
