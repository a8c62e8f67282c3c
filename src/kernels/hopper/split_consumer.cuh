// The Hopper consumers for dense weights under split-K. Either a cluster takes one tile, with a CTA
// for each split, or every CTA takes all the splits of its tiles in order. The bits are the same.
#pragma once

#include "kernels/epilogue/split_reduction.cuh"
#include "kernels/hopper/kernel.cuh"
#include "kernels/hopper/mma_stream.cuh"
#include "kernels/hopper/results.cuh"
#include "kernels/schedule/split_k.cuh"

namespace solgemm::internal::hopper {

template <typename Mmas, int kAccumCount>
__device__ __forceinline__ void multiply_dense_splits(const Pipeline& pipeline, Mmas& mmas,
                                                      float (&totals)[kAccumCount]) {
  float accum[kAccumCount] = {};
#pragma unroll
  for (float& value : accum) ptx::pin(value);  // or zeroing them would serialise the MMAs
  multiply_splits(pipeline, mmas, accum, totals);
}

template <typename Element, int kWidth, typename TileForm, Epilogues kSet,
          typename Policies = DenseParams>
class SplitConsumer;

// One warpgroup's share of every tile: 64 weight rows by kWidth tokens.
template <typename Element, int kWidth, Epilogues kSet, typename Policies>
class SplitConsumer<Element, kWidth, SwappedForm, kSet, Policies> {
 public:
  using Params = Policies;
  using OwnForm = SwappedForm;
  using Scheduler = SchedulerOf<Params, true>;
  using Helper = NoHelper;
  static constexpr int kMostConsumers = kUsualConsumers;
  static constexpr int kRegisters = kWidth > 96 ? 232 : kUsualRegisters;

  // `warp` counts the consumers'.
  __device__ SplitConsumer(const Params& params, int warp)
      : params_(params),
        warp_(warp),
        mmas_(params, warp, Scheduler::split()),
        reduction_(params_, warp) {}

  __device__ void begin() const { reduction_.begin(); }

  __device__ __forceinline__ void run() {
    ptx::wait_then_let_next_kernel_start();
    SwappedWriter<kMmaRows, Params> writer(params_, warp_, warp_ % kWarpgroupWarps * kWarpRows);
#pragma unroll 1
    for (Scheduler scheduler(params_.schedule); !scheduler.done(); scheduler.advance()) {
      const KnownTile own{scheduler.tile()};
      // In a reduction, this brings the bias near for whichever warp owns the rows.
      const RowBias bias = load_row_bias<Element>(params_.output, own.tile(), warp_ * kWarpRows);
      float totals[kAccumCount] = {};
      multiply_dense_splits(params_.pipeline, mmas_, totals);
      if (reduction_.is_needed()) {
        reduction_.finish(totals, own.tile());
        return;
      }
      store_at_once<Element, kSet>(params_.output, writer, {{own, {warp_ * kWarpRows, 0}}, bias},
                                   totals);
    }
  }

 private:
  static constexpr int kAccumCount = kWidth / 2;

  const Params& params_;
  int warp_;
  MmaStream<Element, kWidth, SwappedForm, Params> mmas_;
  SplitReduction<Element, kSet, ReducingWarps<kWidth>, Params> reduction_;
};

// 64 tokens by kWidth weight rows. A cluster never splits K for these.
template <typename Element, int kWidth, Epilogues kSet, typename Policies>
class SplitConsumer<Element, kWidth, PlainForm, kSet, Policies> {
 public:
  using Params = Policies;
  using OwnForm = PlainForm;
  using Scheduler = SchedulerOf<Params>;  // every CTA takes all of K
  using Helper = NoHelper;
  static constexpr int kMostConsumers = kUsualConsumers;
  static constexpr int kRegisters = 232;

  __device__ SplitConsumer(const Params& params, int warp)
      : params_(params), warp_(warp), mmas_(params, warp) {}

  __device__ static void begin() {}

  __device__ __forceinline__ void run() {
    ptx::wait_then_let_next_kernel_start();
#pragma unroll 1
    for (Scheduler scheduler(params_.schedule); !scheduler.done(); scheduler.advance()) {
      float totals[kWidth / 2] = {};
      multiply_dense_splits(params_.pipeline, mmas_, totals);
      Results<Element, kWidth, PlainForm, Params> results(params_, warp_);
      results.expect(scheduler.tile(), warp_ * kWarpRows);
      results.template take<kSet>(totals, scheduler, warp_ * kWarpRows);
      if (!writes_f32<kSet>(params_.output.epilogue)) store_all(results, params_.output);
    }
  }

 private:
  const Params& params_;
  int warp_;
  MmaStream<Element, kWidth, PlainForm, Params> mmas_;
};

}  // namespace solgemm::internal::hopper
