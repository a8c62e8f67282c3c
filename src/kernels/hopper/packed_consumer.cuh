// The Hopper consumer for packed weights. They are decoded into registers, which wgmma takes as its
// A operand. The MMAs and their order are the dense kernel's, and so are the bits.
#pragma once

#include "kernels/epilogue/split_reduction.cuh"
#include "kernels/hopper/kernel.cuh"
#include "kernels/hopper/ping_pong.cuh"
#include "kernels/hopper/results.cuh"
#include "kernels/pipeline/descriptor.h"
#include "kernels/schedule/split_k.cuh"
#include "kernels/weights/exception_warp.cuh"
#include "kernels/weights/packed.cuh"
#include "kernels/weights/packed_decoder.cuh"
#include "plan/hopper/variants.h"

namespace solgemm::internal::hopper {

// One warpgroup's share of every tile: kBlocks of 64 weight rows, by kWidth tokens. A step decodes
// and multiplies one block of one stage. Steps go in pairs, each with fragments of its own, so that
// one is decoded while the other is multiplied.
template <int kWidth, int kBlocks, int kBoxes, Epilogues kSet, bool kSplitK,
          typename Policies = PackedParams>
class PackedConsumer {
 public:
  using Params = Policies;
  using OwnForm = SwappedForm;
  using Scheduler = SchedulerOf<Params, kSplitK>;
  static constexpr int kRegisters = 232;
  using Helper = ExceptionWarp<Params, Scheduler, kBoxes>;

  // `warp` counts the consumers'.
  __device__ PackedConsumer(const Params& params, int warp)
      : params_(params),
        warp_(warp),
        ping_pong_(warp / kWarpgroupWarps),
        ring_(params.pipeline),
        release_(params.schedule.cluster, Scheduler::split()),
        scheduler_(params_.schedule),
        writer_(params_, warp, warp % kWarpgroupWarps * kWarpRows),
        decoders_{{params, first_row(0) / kWarpRows}, {params, first_row(1) / kWarpRows}} {}

  // Ahead of the first copies, behind which these loads would queue.
  __device__ __forceinline__ void begin() {
    locate(scheduler_);
    if constexpr (kSplitK) Reduction(params_, warp_).begin();
  }

  __device__ __forceinline__ void run() {
    ClearedMasks::wait();
    prepare_tile(scheduler_);
    ptx::wait_then_let_next_kernel_start();
    ping_pong_.begin();
    while (!scheduler_.in_tail()) compute_tile<kWidth>();
    compute_tail<kNarrowestTail>();
    ping_pong_.end();
  }

 private:
  using Element = __nv_bfloat16;
  using Decoder = PackedDecoder<kBoxes>;
  using Fragments = Decoder::Fragments;
  using Writer = SwappedWriter<kMmaRows, Params>;
  using Reduction = SplitReduction<Element, kSet, ReducingWarps<kWidth>, Params>;

  [[nodiscard]] __device__ int first_row(int block) const {
    return (((warp_ / kWarpgroupWarps * kBlocks) + block) * kMmaRows) +
           (warp_ % kWarpgroupWarps * kWarpRows);
  }

  __device__ __forceinline__ void locate(const Scheduler& scheduler) {
    const int column = scheduler.tile().column;
#pragma unroll
    for (int block = 0; block < kBlocks; ++block) decoders_[block].locate(column);
  }

  // Opens a located tile, and locates the one after it.
  __device__ __forceinline__ void prepare_tile(Scheduler scheduler) {
#pragma unroll
    for (int block = 0; block < kBlocks; ++block) decoders_[block].open();
    scheduler.advance();
    if (!scheduler.done()) locate(scheduler);
  }

  // An MMA's width is part of the instruction, and accumulators of two widths cannot share
  // registers as tight as these. So each width of tail has all of a tile's code.
  template <int kTokens>
  __device__ __forceinline__ void compute_tail() {
    if constexpr (has_packed_tail(kWidth, kTokens, kSet)) {
      if (params_.schedule.tail_tokens == kTokens) {
        while (!scheduler_.done()) compute_tile<kTokens>();
      } else {
        compute_tail<kTokens + kPackedTailStep>();
      }
    }
  }

  template <int kTokens>
  __device__ __forceinline__ void compute_tile() {
    float accum[kBlocks][kTokens / 2] = {};
    if constexpr (kSplitK) {
      multiply_splits(accum[0]);
    } else {
      multiply(accum, params_.pipeline.boxes);
    }
    // All that needs no accumulators is done under the last MMAs.
    const KnownTile finished{scheduler_.tile()};
    RowBias biases[kBlocks];
#pragma unroll
    for (int block = 0; block < kBlocks; ++block) {
      biases[block] = load_row_bias<Element>(params_.output, finished.tile(), first_row(block));
    }
    scheduler_.advance();
    if (!scheduler_.done()) prepare_tile(scheduler_);
    ptx::wgmma_wait<0>();
    release_.flush();
#pragma unroll
    for (int block = 0; block < kBlocks; ++block) {
      store(accum[block], {{finished, {first_row(block), 0}}, biases[block]});
    }
  }

  // Leaves its MMAs running.
  template <int kCount>
  __device__ __forceinline__ void multiply(float (&accum)[kBlocks][kCount], int boxes) {
    Fragments even;
    Fragments odd;
    int box = 0;
#pragma unroll 1
    do {
      step<0>(accum[0], even);
      step<kBlocks - 1>(accum[kBlocks - 1], odd);
      box += 2 * kBoxes / kBlocks;
    } while (box < boxes);
  }

  template <int kCount>
  __device__ __forceinline__ void multiply_splits(float (&totals)[kCount]) {
    const Pipeline& pipeline = params_.pipeline;
    for_each_split(pipeline.boxes, pipeline.split_steps * kBoxes, [&](int boxes) {
      float accum[kBlocks][kCount] = {};
      multiply(accum, boxes);
      ptx::wgmma_wait<0>();
#pragma unroll
      for (float& value : accum[0]) ptx::pin(value);
      add_split(totals, accum[0]);
    });
  }

  template <int kBlock, int kCount>
  __device__ __forceinline__ void step(float (&accum)[kCount], Fragments& fragments) {
    if constexpr (kBlock == 0) ring_.wait_full();
    decoders_[kBlock].decode(ring_, fragments);
    ping_pong_.acquire();
    ptx::wgmma_fence();
#pragma unroll
    for (int i = 0; i < kBoxes * packed::kSlices; ++i) {
      const int box = i / packed::kSlices;
      const int slice = i % packed::kSlices;
      const uint32_t tokens = ring_.tokens() + (box * kWidth * kLineBytes);
      ptx::wgmma_bf16(accum, fragments[box][slice], operand_descriptor(tokens, kGroupBytes, slice),
                      1);
    }
    ptx::wgmma_commit();
    ping_pong_.release();
    const uint32_t empty_barrier = ring_.empty_barrier();
    if constexpr (kBlock == kBlocks - 1) ring_.advance();
    ptx::wgmma_wait<1>();
    if constexpr (kBlock == 0) release_.flush();
    if constexpr (kBlock == kBlocks - 1) release_.hold(empty_barrier);
  }

  // At once: beside the widest accumulators and the fragments, results have no registers to wait
  // in.
  template <int kCount>
  __device__ __forceinline__ void store(float (&accum)[kCount],
                                        const SwappedFragment<KnownTile>& fragment) {
#pragma unroll
    for (float& value : accum) ptx::pin(value);
    if (kSplitK && Reduction::is_needed()) {
      if constexpr (kSplitK) Reduction(params_, warp_).finish(accum, fragment.tile());
    } else {
      store_at_once<Element, kSet>(params_.output, writer_, fragment, accum);
    }
  }

  const Params& params_;
  int warp_;
  PingPong ping_pong_;
  Ring ring_;
  StageRelease release_;
  Scheduler scheduler_;
  Writer writer_;
  Decoder decoders_[2];
};

}  // namespace solgemm::internal::hopper
