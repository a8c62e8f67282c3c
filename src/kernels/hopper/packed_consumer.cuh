// The Hopper kernel for packed weights. They are decoded into registers, which wgmma takes as its A
// operand. The MMAs and their order are the dense kernel's, and so are the bits.
#pragma once

#include "kernels/hopper/kernel.cuh"
#include "kernels/hopper/ping_pong.cuh"
#include "kernels/hopper/results.cuh"
#include "kernels/hopper/split_reduction.cuh"
#include "kernels/pipeline/descriptor.h"
#include "kernels/weights/decoder.cuh"
#include "kernels/weights/exception_warp.cuh"
#include "kernels/weights/packed.cuh"
#include "plan/hopper/variants.h"

namespace solgemm::internal::hopper {

// One warpgroup's share of every tile: kBlocks of 64 weight rows, by kWidth tokens. A step decodes
// and multiplies one block of one stage. Steps go in pairs, each with fragments of its own, so that
// one is decoded while the other is multiplied.
template <int kWidth, int kBlocks, int kBoxes, Epilogues kSet, bool kSplit>
class PackedConsumer {
 public:
  using Params = PackedParams;
  using OwnForm = SwappedForm;
  static constexpr bool kInParts = kSplit;
  static constexpr int kRegisters = 232;
  using OwnMender = Mender<kBoxes, kInParts>;

  // `warp` counts the consumers'.
  __device__ PackedConsumer(const PackedParams& params, int warp)
      : params_(params.tiled),
        warp_(warp),
        turns_(warp / kWarpgroupWarps),
        ring_(params_),
        release_(params_, own_part<kInParts>()),
        walk_(params_.schedule),
        writer_(params_, warp, warp % kWarpgroupWarps * kWarpRows),
        decoders_{{params, first_row(0) / kWarpRows}, {params, first_row(1) / kWarpRows}} {}

  // Ahead of the first copies, behind which these loads would queue.
  __device__ __forceinline__ void begin() {
    locate(walk_);
    if constexpr (kInParts) OwnExchange(params_, warp_).begin();
  }

  __device__ __forceinline__ void run() {
    ClearFlips::wait();
    prepare_tile(walk_);
    ptx::wait_then_let_next_kernel_start();
    turns_.begin();
    while (!walk_.in_tail()) compute_tile<kWidth>();
    compute_tail<kNarrowestTail>();
    turns_.end();
  }

 private:
  using Element = __nv_bfloat16;
  using Decoder = PackedDecoder<kBoxes>;
  using Fragments = Decoder::Fragments;
  using Writer = SwappedWriter<kMmaRows>;
  using OwnExchange = Exchange<Element, kWidth, kSet>;

  [[nodiscard]] __device__ int first_row(int block) const {
    return (((warp_ / kWarpgroupWarps * kBlocks) + block) * kMmaRows) +
           (warp_ % kWarpgroupWarps * kWarpRows);
  }

  __device__ __forceinline__ void locate(const TileWalk& walk) {
    const int column = walk.tile().column;
#pragma unroll
    for (int block = 0; block < kBlocks; ++block) decoders_[block].locate(column);
  }

  // Opens a located tile, and locates the one after it.
  __device__ __forceinline__ void prepare_tile(TileWalk walk) {
#pragma unroll
    for (int block = 0; block < kBlocks; ++block) decoders_[block].open();
    walk.advance();
    if (!walk.done()) locate(walk);
  }

  // An MMA's width is part of the instruction, and sums of two widths cannot share registers as
  // tight as these. So each width of tail has all of a tile's code.
  template <int kTokens>
  __device__ __forceinline__ void compute_tail() {
    if constexpr (has_packed_tail(kWidth, kTokens, kSet)) {
      if (params_.schedule.tail_tokens == kTokens) {
        while (!walk_.done()) compute_tile<kTokens>();
      } else {
        compute_tail<kTokens + kPackedTailStep>();
      }
    }
  }

  template <int kTokens>
  __device__ __forceinline__ void compute_tile() {
    float sums[kBlocks][kTokens / 2] = {};
    if constexpr (kInParts) {
      multiply_in_parts(sums[0]);
    } else {
      multiply(sums, params_.boxes);
    }
    // All that needs no sums is done under the last MMAs.
    const FoundTile finished{walk_.tile()};
    RowBias biases[kBlocks];
#pragma unroll
    for (int block = 0; block < kBlocks; ++block) {
      biases[block] = load_row_bias<Element>(params_.output, finished.tile(), first_row(block));
    }
    walk_.advance();
    if (!walk_.done()) prepare_tile(walk_);
    ptx::wgmma_wait<0>();
    release_.flush();
#pragma unroll
    for (int block = 0; block < kBlocks; ++block) {
      store(sums[block], {{finished, {first_row(block), 0}}, biases[block]});
    }
  }

  // Leaves its MMAs running.
  template <int kCount>
  __device__ __forceinline__ void multiply(float (&sums)[kBlocks][kCount], int boxes) {
    Fragments even;
    Fragments odd;
    int box = 0;
#pragma unroll 1
    do {
      step<0>(sums[0], even);
      step<kBlocks - 1>(sums[kBlocks - 1], odd);
      box += 2 * kBoxes / kBlocks;
    } while (box < boxes);
  }

  template <int kCount>
  __device__ __forceinline__ void multiply_in_parts(float (&totals)[kCount]) {
    const int part_boxes = params_.part_steps * kBoxes;
#pragma unroll 1
    for (int boxes_left = params_.boxes; boxes_left > 0; boxes_left -= part_boxes) {
      float sums[kBlocks][kCount] = {};
      multiply(sums, min(boxes_left, part_boxes));
      ptx::wgmma_wait<0>();
#pragma unroll
      for (float& sum : sums[0]) ptx::pin(sum);
      add_part(totals, sums[0]);
    }
  }

  template <int kBlock, int kCount>
  __device__ __forceinline__ void step(float (&sums)[kCount], Fragments& fragments) {
    if constexpr (kBlock == 0) ring_.wait_full();
    decoders_[kBlock].decode(ring_, fragments);
    turns_.take();
    ptx::wgmma_fence();
#pragma unroll
    for (int i = 0; i < kBoxes * packed::kSlices; ++i) {
      const int box = i / packed::kSlices;
      const int slice = i % packed::kSlices;
      const uint32_t tokens = ring_.tokens() + (box * kWidth * kLineBytes);
      ptx::wgmma_bf16(sums, fragments[box][slice], operand_descriptor(tokens, kGroupBytes, slice),
                      1);
    }
    ptx::wgmma_commit();
    turns_.pass();
    const uint32_t empty_barrier = ring_.empty_barrier();
    if constexpr (kBlock == kBlocks - 1) ring_.advance();
    ptx::wgmma_wait<1>();
    if constexpr (kBlock == 0) release_.flush();
    if constexpr (kBlock == kBlocks - 1) release_.hold(empty_barrier);
  }

  // At once: beside the widest sums and the fragments, results have no registers to wait in.
  template <int kCount>
  __device__ __forceinline__ void store(float (&sums)[kCount],
                                        const SwappedFragment<FoundTile>& fragment) {
#pragma unroll
    for (float& sum : sums) ptx::pin(sum);
    if (kInParts && OwnExchange::is_needed()) {
      if constexpr (kInParts) OwnExchange(params_, warp_).finish(sums, fragment.tile());
    } else {
      store_at_once<Element, kSet>(params_.output, writer_, fragment, sums);
    }
  }

  const TiledParams& params_;
  int warp_;
  Turns turns_;
  Ring ring_;
  StageRelease release_;
  TileWalk walk_;
  Writer writer_;
  Decoder decoders_[2];
};

}  // namespace solgemm::internal::hopper
