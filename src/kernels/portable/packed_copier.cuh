#pragma once

#include <cstdint>

#include "kernels/portable/dense_copier.cuh"

namespace solgemm::internal::portable {

// One producer's share of copying packed units into a stage, a warp to a group of rows.
template <int kBoxes>
class PackedCopier {
 public:
  __device__ PackedCopier(const Params& params, const WideTile& tile, int source)
      : params_(params) {
    const SourceRows rows(params, tile, source, kBoxes * packed::kUnitBytes);
    const int group = warpgroup_thread() / kWarpThreads;
    source_ = params.units[source - kFirst] + (tile.expert * params.expert_bytes) +
              (rows.first * packed::kRowBytes) + (group * packed::kUnitBytes) +
              (lane() * kVectorBytes);
    passes_ = (ceil_div(rows.count, kGroup) + kWarpgroupWarps - 1 - group) / kWarpgroupWarps;
    target_ = rows.offset + (group * rows.group_pitch) + (lane() * kVectorBytes);
    target_step_ = kWarpgroupWarps * rows.group_pitch;
  }

  // Boxes past the end of K arrive as zeros, which decode to finite weights.
  __device__ __forceinline__ void copy(uint32_t stage, uint32_t step, uint64_t policy) const {
    const int64_t first_box = int64_t{step} * kBoxes;
    const int64_t k_left = params_.k - (first_box * packed::kUnitColumns);
    const uint8_t* source = source_ + (first_box * params_.box_bytes);
    uint32_t target = stage + target_;
#pragma unroll 1
    for (int pass = 0; pass < passes_; ++pass) {
#pragma unroll
      for (int box = 0; box < kBoxes; ++box) {
        const auto copy_from = [&](int start) {
          ptx::copy_or_zeros<kVectorBytes>(box == 0 || box * packed::kUnitColumns < k_left,
                                           target + (box * packed::kUnitBytes) + start,
                                           source + (box * params_.box_bytes) + start, policy);
        };
        copy_from(0);
        if (kWarpBytes + (lane() * kVectorBytes) < packed::kUnitBytes) copy_from(kWarpBytes);
      }
      source += kWarpgroupWarps * packed::kUnitBytes;
      target += target_step_;
    }
  }

 private:
  static constexpr int kWarpBytes = kWarpThreads * kVectorBytes;

  const Params& params_;
  const uint8_t* source_ = nullptr;
  int passes_ = 0;
  uint32_t target_ = 0;
  uint32_t target_step_ = 0;
};

}  // namespace solgemm::internal::portable
