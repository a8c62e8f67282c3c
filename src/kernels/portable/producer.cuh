#pragma once

#include <cstdint>
#include <type_traits>

#include "kernels/portable/dense_copier.cuh"
#include "kernels/portable/mask_share.cuh"
#include "kernels/portable/packed_copier.cuh"
#include "kernels/portable/ring.cuh"

namespace solgemm::internal::portable {

// Runs ahead of the consumers as far as the ring allows, from one tile into the next.
template <int kDepth, WeightFormat kFormat, typename Params>
class Producer {
 public:
  __device__ Producer(const Params& params, int warpgroup)
      : params_(params),
        ring_(params),
        tiles_(params),
        masks_(params, tiles_),
        policy_(ptx::cache_policy(params.streams_weights)),
        turn_(warpgroup) {}

  __device__ __forceinline__ void run() {
    if constexpr (Params::kRouted) {
      gather_tiles();
    } else {
#pragma unroll 1
      for (; !tiles_.done(); tiles_.advance()) {
        const WideTile tile = tiles_.tile();
        fill_tile(tile, AlignedCopier<kDepth>(params_, tile, kTokens));
      }
    }
    ptx::wait_for_copies();
  }

 private:
  using WeightCopier =
      std::conditional_t<kFormat == WeightFormat::kPacked,
                         PackedCopier<kDepth / packed::kUnitColumns>, AlignedCopier<kDepth>>;

  [[nodiscard]] __device__ bool gated() const { return params_.output.epilogue.gated(); }

  // Calls fill(step) for this warpgroup's stages among a tile's [begin, end).
  template <typename Fill>
  __device__ __forceinline__ void for_own_stages(uint32_t begin, uint32_t end, const Fill& fill) {
#pragma unroll 1
    for (uint32_t step = begin; step < end; ++step, --turn_, ring_.advance()) {
      const bool is_own = turn_ <= 0;
      if (is_own) {
        turn_ = params_.producers;
        ring_.wait_until_empty();
        fill(step);
      }
      masks_.next_stage(ring_.stage(), is_own);
      if (!is_own) continue;
      ptx::arrive_after_copies(ring_.full());
      if (arrives_twice(params_)) ptx::arrive(ring_.full());
    }
  }

  __device__ __forceinline__ void gather_tiles() {
    typename Params::template Gather<kDepth> tokens(params_, tiles_);
#pragma unroll 1
    for (; !tiles_.done(); tiles_.advance()) {
      tokens.open_tile(tiles_);
      fill_tile(tiles_.tile(), tokens);
    }
    tokens.close();
  }

  __device__ __forceinline__ void fill_tile(const WideTile& tile, const auto& tokens) {
    masks_.open_tile(tiles_);
    fill_aligned_stages(tile, tokens);
    fill_ragged_stages(tile, tokens);
  }

  __device__ __forceinline__ void fill_aligned_stages(const WideTile& tile, const auto& tokens) {
    const WeightCopier first(params_, tile, kFirst);
    const WeightCopier up(params_, tile, kUp);
    for_own_stages(0, params_.aligned_stages, [&](uint32_t step) {
      first.copy(ring_.stage(), step, policy_);
      if (gated()) up.copy(ring_.stage(), step, policy_);
      tokens.copy(ring_.stage(), step);
    });
  }

  __device__ __forceinline__ void fill_ragged_stages(const WideTile& tile, const auto& tokens) {
    constexpr int kLastSource = Params::kRouted ? kFirst : kTokens;
    for_own_stages(params_.aligned_stages, params_.tile_stages, [&](uint32_t step) {
#pragma unroll 1
      for (int source = gated() ? kUp : kFirst; source >= kLastSource; --source) {
        if constexpr (kFormat != WeightFormat::kDense) {
          if (source != kTokens) {
            WeightCopier(params_, tile, source).copy(ring_.stage(), step, policy_);
            continue;
          }
        }
        RaggedCopier<kDepth>(params_, tile, source).copy(ring_.stage(), step);
      }
      if constexpr (Params::kRouted) tokens.copy(ring_.stage(), step);
    });
  }

  const Params& params_;
  Ring ring_;
  Params::Tiles tiles_;
  MaskShare<kDepth, kFormat, Params::kRouted> masks_;
  uint64_t policy_;
  int turn_;  // stages until this warpgroup's next
};

}  // namespace solgemm::internal::portable
