#pragma once

#include "kernels/epilogue/fragment.cuh"
#include "kernels/epilogue/writers.cuh"
#include "kernels/experts/scheduler.cuh"
#include "kernels/hopper/kernel.cuh"
#include "kernels/hopper/ping_pong.cuh"
#include "kernels/hopper/tails.cuh"

namespace solgemm::internal::experts {

// One warpgroup's share of every tile: 64 weight rows by up to kWidth tokens. Its MMAs and its
// epilogue go only as far as a tile's tokens. It stores before it starts the next tile, since loops
// of many widths leave no registers in which results could wait.
// `Mmas` is a MmaStream or a PackedStream.
template <typename Mmas>
class HopperConsumer {
 public:
  using Params = Mmas::Params;
  using Scheduler = RoutedScheduler;
  using Helper = Mmas::template Helper<Scheduler>;
  static constexpr int kWidth = Mmas::kWidth;
  static constexpr int kMostConsumers = hopper::kUsualConsumers;
  static constexpr int kRegisters = kWidth >= 128 ? 232 : hopper::kUsualRegisters;

  // `warp` counts the consumers'.
  __device__ HopperConsumer(const Params& params, int warp)
      : params_(params), warp_(warp), mmas_(params, warp), scheduler_(params.schedule) {}

  __device__ void begin() { mmas_.begin(scheduler_); }

  __device__ __forceinline__ void run() {
    Writer writer(params_, warp_, warp_ % kWarpgroupWarps * kWarpRows);
    const hopper::Stagger<kWidth> stagger{params_.pipeline, warp_};
    mmas_.set_up();
    ptx::wait_then_let_next_kernel_start();
    stagger.begin();
#pragma unroll 1
    for (; !scheduler_.done(); scheduler_.advance()) {
      float accum[kWidth / 2] = {};
      mmas_.open_tile(accum, scheduler_);
#pragma unroll
      for (float& value : accum) ptx::pin(value);  // or zeroing them would serialise the MMAs
      const Tile tile = scheduler_.tile();
      writer.begin(tile, warp_ / kWarpgroupWarps * hopper::kMmaRows);
      // Chosen once: if the loops met while MMAs ran, each would take registers of its own.
      with_width(tile.tokens, [&]<int kUsedWidth> {
        stagger.multiply(
            mmas_, [&](int end) { mmas_.template multiply_until<kUsedWidth>(accum, end, false); });
        mmas_.template finish_tile<kUsedWidth>(accum);
      });
      if constexpr (kWidth >= kNarrowestForTraining) {
        if (params_.output.epilogue.gate_preactivations != nullptr) [[unlikely]] {
          writer.template write_preactivations<typename Mmas::Element, true>(
              tile, warp_ * kWarpRows, accum);
        }
      }
      with_experts_epilogue<SwappedForm::kAccumPerGroup>(
          params_.output.epilogue,
          [&](const auto& apply) { store(writer, accum, tile.tokens, apply); });
    }
    stagger.end();
  }

 private:
  using Writer = SwappedWriter<hopper::kMmaRows, Params>;

  static constexpr int kChunkTokens = std::min(kWidth, Writer::kTokens);

  // Below half the width, DRAM sets the pace. More widths would not fit in the registers.
  template <typename Use>
  __device__ __forceinline__ static void with_width(int tokens, const Use& use) {
    constexpr int kStep = RoutedSchedule::kTokenStep;
    if constexpr (kWidth < kNarrowestWithTails) {
      use.template operator()<kWidth>();
    } else if (tokens <= kWidth / 4) {
      use.template operator()<kWidth / 4>();
    } else {
      hopper::with_tail_width<kWidth / 2, kWidth + kStep, kStep>(round_up(tokens, kStep), use);
    }
  }

  template <typename Apply>
  __device__ __forceinline__ static void store(Writer& writer, float (&accum)[kWidth / 2],
                                               int tokens, const Apply& apply) {
#pragma unroll
    for (int token = 0; token < kWidth; token += kChunkTokens) {
      if (token > 0 && token >= tokens) break;
      float chunk[kChunkTokens / 2];
#pragma unroll
      for (int i = 0; i < kChunkTokens / 2; ++i) chunk[i] = accum[(token / 2) + i];
      apply(chunk);
      writer.template write_results<typename Mmas::Element, true>(chunk);
    }
  }

  const Params& params_;
  int warp_;
  Mmas mmas_;
  Scheduler scheduler_;
};

}  // namespace solgemm::internal::experts
