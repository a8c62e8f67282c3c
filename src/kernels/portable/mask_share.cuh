#pragma once

#include <cstdint>

#include "kernels/portable/schedule.cuh"
#include "kernels/weights/mask_fetcher.cuh"

namespace solgemm::internal::portable {

// The last warp of each producer also fetches the masks of its stages.
template <int kDepth, WeightFormat kFormat, bool kStacked>
class MaskShare {
 public:
  __device__ MaskShare(const Params& /*params*/, const auto& /*tiles*/) {}
  __device__ static void open_tile(const auto& /*tiles*/) {}
  __device__ static void next_stage(uint32_t /*stage*/, bool /*fetches*/) {}
};

template <int kDepth, bool kStacked>
class MaskShare<kDepth, WeightFormat::kPacked, kStacked> {
 public:
  __device__ MaskShare(const Params& params, const auto& tiles)
      : params_(params),
        fetcher_(params.index, 0, params.tile_stages * kBoxes),
        is_own_(ptx::warp() % kWarpgroupWarps == kWarpgroupWarps - 1) {
    if (is_own_) fetcher_.request_first_tile(tiles);
  }

  __device__ __forceinline__ void open_tile(auto tiles) {
    tiles.advance();
    if (is_own_) fetcher_.open_tile(tiles);
  }

  __device__ __forceinline__ void next_stage(uint32_t stage, bool fetches) {
    if (!is_own_) return;
    if (lacks_header_) fetcher_.read_header();  // not sooner, or the first copies would wait for it
    lacks_header_ = false;
    fetcher_.next_stage([&] {
      if (fetches) fetcher_.fetch(stage + params_.masks_offset);
    });
  }

 private:
  static constexpr int kBoxes = kDepth / packed::kUnitColumns;

  const Params& params_;
  MaskFetcher<kBoxes, kStacked> fetcher_;
  bool is_own_;
  bool lacks_header_ = !kStacked;
};

}  // namespace solgemm::internal::portable
