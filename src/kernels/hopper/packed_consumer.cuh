// The Hopper consumers for packed weights.
#pragma once

#include <type_traits>

#include "kernels/epilogue/split_reduction.cuh"
#include "kernels/hopper/overlapping_consumer.cuh"
#include "kernels/hopper/packed_stream.cuh"
#include "kernels/schedule/split_k.cuh"

namespace solgemm::internal::hopper {

// One warpgroup's share of every tile, which it stores before it starts the next. It is for tiles
// that mostly take one wave, and leave no registers in which results could wait.
template <int kFamily, int kWidth, Epilogues kSet, typename Policies>
class PromptConsumer {
  static constexpr MainLoop kLoop = kFamilies[kFamily].loop;
  using Mmas = PackedStream<kFamily, kWidth, kSet, Policies>;

 public:
  using Params = Policies;
  using OwnForm = SwappedForm;
  using Scheduler = SchedulerOf<Params, kLoop.split_k>;
  using Helper = Mmas::template Helper<Scheduler>;
  static constexpr int kMostConsumers = kLoop.three_consumers ? 3 : kUsualConsumers;
  static constexpr int kAccumCount = kLoop.blocks * kWidth / 2;
  static constexpr int kRegisters = [] {
    if (kLoop.three_consumers) return kWidth > 160 ? 160 : 152;
    return (kLoop.split_k ? 2 : 1) * kAccumCount > 64 ? 232 : kUsualRegisters;
  }();

  // `warp` counts the consumers'.
  __device__ PromptConsumer(const Params& params, int warp)
      : params_(params),
        warp_(warp),
        mmas_(params, warp, Scheduler::split()),
        scheduler_(params_.schedule) {}

  __device__ __forceinline__ void begin() {
    mmas_.begin(scheduler_);
    if constexpr (kLoop.split_k) Reduction(params_, warp_).begin();
  }

  __device__ __forceinline__ void run() {
    OwnResults results(params_, warp_);
    mmas_.set_up();
    ptx::wait_then_let_next_kernel_start();
#pragma unroll 1
    for (; !scheduler_.done(); scheduler_.advance()) {
      if constexpr (kExpectsEarly) results.expect(scheduler_.tile(), Mmas::first_row(warp_, 0));
      float totals[kAccumCount];
      multiply(totals);
      if constexpr (kLoop.stage_boxes == kThinStageBoxes) gather(totals);
      if constexpr (kLoop.split_k) {
        if (Reduction::is_needed())
          return Reduction(params_, warp_).finish(totals, scheduler_.tile());
      }
#pragma unroll
      for (int block = 0; block < kLoop.blocks; ++block) {
        const int first_row = Mmas::first_row(warp_, block);
        if (!kExpectsEarly || block > 0) results.expect(scheduler_.tile(), first_row);
        auto& own = reinterpret_cast<float (&)[kWidth / 2]>(totals[block * kWidth / 2]);
        results.template take<kSet>(own, scheduler_, first_row);
        if (!writes_f32<kSet>(params_.output.epilogue)) store_all(results, params_.output);
      }
    }
  }

 private:
  using Element = Mmas::Element;
  using OwnResults = Results<Element, kWidth, SwappedForm, Params>;
  using Reduction = SplitReduction<Element, kSet, ReducingWarps<kWidth>, Params>;
  // It finds its place in C while it waits for the first stage, if it has registers to hold that.
  static constexpr bool kExpectsEarly = !kLoop.three_consumers;

  __device__ __forceinline__ void multiply(float (&totals)[kAccumCount]) {
    const Pipeline& pipeline = params_.pipeline;
    if constexpr (kLoop.split_k) {
      float accum[kAccumCount];
      mmas_.open_tile(accum, scheduler_);
#pragma unroll
      for (float& total : totals) total = 0;
      multiply_splits(pipeline, mmas_, accum, totals);
    } else {
      mmas_.open_tile(totals, scheduler_);
      mmas_.multiply_until(totals, pipeline.steps, false);
      mmas_.finish_tile(totals);
    }
  }

  // In a thin tile each warp has one group, in its lower rows. This gives the first two warps two
  // groups each, as the epilogue expects.
  __device__ __forceinline__ void gather(float (&accum)[kAccumCount]) const {
    constexpr int kGroupBytes = kWarpThreads * sizeof(float2);
    const uint32_t own = ptx::shared_base() + params_.pipeline.shared.masks - gather_bytes(kWidth) +
                         (ptx::lane() * sizeof(float2));
    const auto place = [own](int group, int i) {
      return own + (((i / 4 * kWarpgroupWarps) + group) * kGroupBytes);
    };
    ptx::sync_threads(1, kWarpgroupThreads);  // all have read the last tile's
#pragma unroll
    for (int i = 0; i < kAccumCount; i += 4) {
      ptx::store_shared_pair(place(warp_, i),
                             {__float_as_uint(accum[i]), __float_as_uint(accum[i + 1])});
    }
    ptx::sync_threads(1, kWarpgroupThreads);
#pragma unroll
    for (int i = 0; i < kAccumCount; i += 2) {
      const uint2 pair = ptx::load_shared_pair(place((warp_ % 2 * 2) + (i / 2 % 2), i));
      accum[i] = __uint_as_float(pair.x);
      accum[i + 1] = __uint_as_float(pair.y);
    }
  }

  const Params& params_;
  int warp_;
  Mmas mmas_;
  Scheduler scheduler_;
};

template <int kFamily, int kWidth, Epilogues kSet, typename Params = PackedParams>
using PackedConsumer =
    std::conditional_t<kFamilies[kFamily].loop.overlaps_stores(),
                       OverlappingConsumer<PackedStream<kFamily, kWidth, kSet, Params>, kSet,
                                           Results<__nv_bfloat16, kWidth, SwappedForm, Params,
                                                   kWidth >= kNarrowestParked ? kParkedChunks : 0>>,
                       PromptConsumer<kFamily, kWidth, kSet, Params>>;

}  // namespace solgemm::internal::hopper
