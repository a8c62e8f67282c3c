#pragma once

#include <cstdint>

#include "kernels/portable/schedule.cuh"
#include "kernels/weights/mask_fetcher.cuh"

namespace solgemm::internal::portable {

// The last warp of each producer also fetches the masks of its stages.
template <int kDepth, WeightFormat kFormat>
class MaskShare {
 public:
  __device__ explicit MaskShare(const Params& /*params*/) {}
  __device__ static void open_tile(uint32_t /*tile*/) {}
  __device__ static void next_stage(uint32_t /*stage*/, bool /*fetches*/) {}
};

template <int kDepth>
class MaskShare<kDepth, WeightFormat::kPacked> {
 public:
  __device__ explicit MaskShare(const Params& params)
      : params_(params),
        fetcher_(params.index, 0, params.tile_stages * kBoxes),
        is_own_(ptx::warp() % kWarpgroupWarps == kWarpgroupWarps - 1) {
    if (is_own_) fetcher_.request_first_tile(column_of(blockIdx.x));
  }

  __device__ __forceinline__ void open_tile(uint32_t tile) {
    if (is_own_) fetcher_.open_tile(column_of(tile + gridDim.x));
  }

  __device__ __forceinline__ void next_stage(uint32_t stage, bool fetches) {
    if (!is_own_) return;
    fetcher_.next_stage([&] {
      if (!fetches) return;
      fetcher_.read_header();
      fetcher_.fetch(stage + params_.masks_offset);
    });
  }

 private:
  static constexpr int kBoxes = kDepth / packed::kUnitColumns;

  [[nodiscard]] __device__ int64_t column_of(uint32_t tile) const {
    return tile < params_.tiles ? tile_at(params_, tile).column : MaskFetcher<kBoxes>::kNoTile;
  }

  const Params& params_;
  MaskFetcher<kBoxes> fetcher_;
  bool is_own_;
};

}  // namespace solgemm::internal::portable
