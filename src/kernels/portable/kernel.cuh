// The mma.sync kernel: persistent, with producers that fill a ring of stages by cp.async. Each
// element has one accumulator and takes K, or each split of it, in ascending steps of 16, so no
// tile changes its bits.
#pragma once

#include <cstdint>
#include <type_traits>

#include "kernels/portable/producer.cuh"
#include "kernels/portable/readers.cuh"
#include "kernels/portable/results.cuh"

namespace solgemm::internal::portable {

// A warp that multiplies its share of each tile, and stores it.
template <typename Element, Variant kWarp, typename Params>
class Consumer {
 public:
  __device__ Consumer(const Params& params, int consumer)
      : params_(params),
        corner_{consumer % params.row_warps * kWarp.rows,
                consumer / params.row_warps * kWarp.tokens},
        ring_(params),
        weights_(params, corner_.row),
        tokens_(corner_.token) {}

  __device__ __forceinline__ void run() {
#pragma unroll 1
    for (typename Params::Tiles tiles(params_); !tiles.done(); tiles.advance()) {
      WarpAccum accum;
      next_is_full_ = false;  // so that it takes no register through the epilogue
      weights_.open(tiles);
      if constexpr (kWarp.splits_k) {
        WarpAccum totals;
        for_each_split(params_.tile_stages, params_.split_stages, [&](int stages) {
          add_stages(accum, stages);
          totals.take_split(accum);
        });
        totals.store(tiles.output(), tiles.tile(), corner_);
      } else {
        add_stages(accum, params_.tile_stages);
        accum.store(tiles.output(), tiles.tile(), corner_);
      }
    }
  }

 private:
  static constexpr int kStrips = kWarp.rows / kFragment;
  static constexpr int kGroups = kWarp.tokens / kGroup;
  static constexpr int kSteps = kWarp.depth / kFragment;

  using WarpAccum = Accum<Element, Params::kEpilogues, kStrips, kGroups>;

  __device__ __forceinline__ void add_stages(WarpAccum& accum, uint32_t stages) {
#pragma unroll 1
    for (; stages > 0; --stages) add_stage(accum);
  }

  __device__ __forceinline__ void add_stage(WarpAccum& accum) {
    const uint32_t stage = ring_.stage();
    if (!next_is_full_) ring_.wait_until_full();
#pragma unroll
    for (int step = 0; step < kSteps; ++step) {
      ptx::Fragment weights[kStrips];
      weights_.start_step(stage, step);
#pragma unroll
      for (int strip = 0; strip < kStrips; ++strip) {
        weights[strip] = weights_.fragment(stage, step, strip);
      }
#pragma unroll
      for (int group = 0; group < kGroups; group += 2) {
        const ptx::Fragment tokens = tokens_.fragment(stage, step, group / 2);
        if (step == kSteps - 1 && group == kGroups - 2) finish_reading();
#pragma unroll
        for (int i = 0; i < 2 * kStrips; ++i) {
          const int half = i / kStrips;
          ptx::mma<Element>(accum.four(i % kStrips, group + half), weights[i % kStrips], tokens,
                            half);
        }
      }
    }
  }

  // The last MMAs of a stage hide the look at the next.
  __device__ __forceinline__ void finish_reading() {
    ring_.release();
    ring_.advance();
    next_is_full_ = ring_.is_full();
  }

  const Params& params_;
  Cell corner_;
  Ring ring_;
  bool next_is_full_ = false;
  std::conditional_t<kWarp.format == WeightFormat::kPacked, PackedWeightReader<kWarp>,
                     DenseWeightReader<kWarp>>
      weights_;
  Tokens<kWarp> tokens_;
};

// Once the ring is set up.
template <typename Element, Variant kWarp, typename Params>
__device__ __forceinline__ void run_roles(const Params& params) {
  const int warp = ptx::warp();
  const int consumer = warp - (params.producers * kWarpgroupWarps);
  if (consumer < 0) {
    Producer<kWarp.depth, kWarp.format, Params>(params, warp / kWarpgroupWarps).run();
  } else {
    Consumer<Element, kWarp, Params>(params, consumer).run();
  }
}

template <int kIndex>
inline constexpr Variant kVariant = kVariants[kIndex];

template <typename Element, int kIndex>
__global__ void __launch_bounds__(kMostWarps* kWarpThreads, 1)
    portable_gemm(const __grid_constant__ Params params) {
  set_up_ring(params);
  constexpr Variant kWarp = kVariant<kIndex>;
  run_roles<Element, kWarp>(params);
}

}  // namespace solgemm::internal::portable
