// The Hopper kernel for dense weights whose K is in parts. Either a cluster takes one tile, with a
// CTA for each part, or every CTA takes all the parts of its tiles in turn. The bits are the same.
#pragma once

#include "kernels/hopper/kernel.cuh"
#include "kernels/hopper/mma_stream.cuh"
#include "kernels/hopper/results.cuh"
#include "kernels/hopper/split_reduction.cuh"

namespace solgemm::internal::hopper {

// Adds to `totals` each of the parts that this CTA takes.
template <typename Mmas, int kSums>
__device__ __forceinline__ void multiply_parts(const TiledParams& params, Mmas& mmas,
                                               float (&totals)[kSums]) {
  float sums[kSums] = {};
#pragma unroll
  for (float& sum : sums) ptx::pin(sum);  // or zeroing them would serialise the MMAs
  int steps_left = params.steps;
#pragma unroll 1
  do {
    mmas.multiply_until(sums, min(steps_left, params.part_steps), false);
    mmas.finish_tile(sums);
    add_part(totals, sums);
    steps_left -= params.part_steps;
  } while (steps_left > 0);
}

template <typename Element, int kWidth, typename TileForm, Epilogues kSet>
class SplitConsumer;

// One warpgroup's share of every tile: 64 weight rows by kWidth tokens.
template <typename Element, int kWidth, Epilogues kSet>
class SplitConsumer<Element, kWidth, SwappedForm, kSet> {
 public:
  using Params = DenseParams;
  using OwnForm = SwappedForm;
  static constexpr bool kInParts = true;
  static constexpr int kRegisters = kWidth > 96 ? 232 : kRegistersAtLaunch;

  // `warp` counts the consumers'.
  __device__ SplitConsumer(const DenseParams& params, int warp)
      : params_(params.tiled),
        warp_(warp),
        mmas_(params, warp / kWarpgroupWarps, own_part<kInParts>()),
        exchange_(params_, warp) {}

  __device__ void begin() const { exchange_.begin(); }

  __device__ __forceinline__ void run() {
    ptx::wait_then_let_next_kernel_start();
    SwappedWriter<kMmaRows> writer(params_, warp_, warp_ % kWarpgroupWarps * kWarpRows);
#pragma unroll 1
    for (TileWalk walk(params_.schedule); !walk.done(); walk.advance()) {
      const FoundTile own{walk.tile()};
      // In an exchange, this brings the bias near for whichever warp owns the rows.
      const RowBias bias = load_row_bias<Element>(params_.output, own.tile(), warp_ * kWarpRows);
      float totals[kSums] = {};
      multiply_parts(params_, mmas_, totals);
      if (exchange_.is_needed()) {
        exchange_.finish(totals, own.tile());
        return;
      }
      store_at_once<Element, kSet>(params_.output, writer, {{own, {warp_ * kWarpRows, 0}}, bias},
                                   totals);
    }
  }

 private:
  static constexpr int kSums = kWidth / 2;

  const TiledParams& params_;
  int warp_;
  MmaStream<Element, kWidth, SwappedForm> mmas_;
  Exchange<Element, kWidth, kSet> exchange_;
};

// 64 tokens by kWidth weight rows, and always in turn.
template <typename Element, int kWidth, Epilogues kSet>
class SplitConsumer<Element, kWidth, PlainForm, kSet> {
 public:
  using Params = DenseParams;
  using OwnForm = PlainForm;
  static constexpr bool kInParts = false;  // to the producer, which fetches all of K
  static constexpr int kRegisters = 232;

  __device__ SplitConsumer(const DenseParams& params, int warp)
      : params_(params.tiled), warp_(warp), mmas_(params, warp / kWarpgroupWarps) {}

  __device__ static void begin() {}

  __device__ __forceinline__ void run() {
    ptx::wait_then_let_next_kernel_start();
#pragma unroll 1
    for (TileWalk walk(params_.schedule); !walk.done(); walk.advance()) {
      float totals[kWidth / 2] = {};
      multiply_parts(params_, mmas_, totals);
      Results<Element, kWidth, PlainForm> results(params_, warp_);
      results.expect(walk.tile(), warp_ * kWarpRows);
      results.template take<kSet>(totals, walk, warp_ * kWarpRows);
      if (!writes_f32<kSet>(params_.output.epilogue)) store_all(results, params_.output);
    }
  }

 private:
  const TiledParams& params_;
  int warp_;
  MmaStream<Element, kWidth, PlainForm> mmas_;
};

}  // namespace solgemm::internal::hopper
