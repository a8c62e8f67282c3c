#pragma once

#include <cstdint>

#include "kernels/portable/dense_copier.cuh"

namespace solgemm::internal::portable {

// One producer's share of copying packed units into a stage, a warp to a group of rows. Up rows
// that start inside a group are moved to its start on the way.
template <int kBoxes>
class PackedCopier {
 public:
  __device__ PackedCopier(const Params& params, const WideTile& tile, int source)
      : params_(params), matrix_(params.packed[source - kFirst]) {
    const SourceRows rows(params, tile, source, kBoxes * packed::kUnitBytes);
    lows_ = part_of<4>(rows, 0);
    nibbles_ = part_of<2>(rows, packed::kUnitWeights);
    target_ = rows.offset + (warpgroup_thread() / kWarpThreads * rows.group_pitch) +
              (lane() * kVectorBytes);
    target_step_ = kWarpgroupWarps * rows.group_pitch;
  }

  // Boxes past the end of K arrive as zeros, which decode to finite weights.
  __device__ __forceinline__ void copy(uint32_t stage, uint32_t step, uint64_t policy) const {
    const int64_t first_box = int64_t{step} * kBoxes;
    const int64_t k_left = params_.k - (first_box * packed::kUnitColumns);
    int64_t offset = first_box * matrix_.box_bytes;
    uint32_t target = stage + target_;
#pragma unroll 1
    for (int pass = 0; pass < max(lows_.passes, nibbles_.passes); ++pass) {
#pragma unroll
      for (int box = 0; box < kBoxes; ++box) {
        const auto copy_part = [&](const Part& part, int start) {
          if (pass >= part.passes) return;
          ptx::copy_or_zeros<kVectorBytes>(box == 0 || box * packed::kUnitColumns < k_left,
                                           target + (box * packed::kUnitBytes) + start,
                                           part.source + offset + (box * matrix_.box_bytes),
                                           policy);
        };
        copy_part(lows_, 0);
        copy_part(nibbles_, packed::kUnitWeights);
      }
      offset += kWarpgroupWarps * packed::kUnitBytes;
      target += target_step_;
    }
  }

 private:
  // A lane's chunk of the low bytes or of the nibbles.
  struct Part {
    const uint8_t* source;
    int passes;
  };

  template <int kRowChunks>
  [[nodiscard]] __device__ Part part_of(const SourceRows& rows, int start) const {
    constexpr uint32_t kPassRows = kWarpgroupWarps * kGroup;
    const uint32_t row = (warpgroup_thread() / kWarpThreads * kGroup) + (lane() / kRowChunks);
    const uint64_t own_row = matrix_.first_row + rows.first + row;
    const uint32_t chunk = (own_row % kGroup * kRowChunks) + (lane() % kRowChunks);
    const int passes = (rows.count + kPassRows - 1 - row) / kPassRows;
    return {
        matrix_.units + (own_row / kGroup * packed::kUnitBytes) + start + (chunk * kVectorBytes),
        lane() < kGroup * kRowChunks ? passes : 0};
  }

  const Params& params_;
  const PackedMatrix& matrix_;
  Part lows_{};
  Part nibbles_{};
  uint32_t target_ = 0;
  uint32_t target_step_ = 0;
};

}  // namespace solgemm::internal::portable
