// One warpgroup's MMAs with dense weights: it takes stages from the ring, multiplies them and hands
// them back.
#pragma once

#include "kernels/hopper/kernel.cuh"
#include "kernels/hopper/tails.cuh"
#include "kernels/pipeline/descriptor.h"
#include "kernels/pipeline/ring.cuh"
#include "kernels/ptx/wgmma.cuh"
#include "kernels/weights/dense.cuh"
#include "plan/hopper/geometry.h"

namespace solgemm::internal::hopper {

// The four warps must run the same wgmma instructions, so no branch here depends on timing. The
// functions are forced inline because a call would make the compiler serialise the MMAs.
template <typename ElementType, int kMmaWidth, typename TileForm, typename Policies>
class MmaStream {
 public:
  using Element = ElementType;
  using OwnForm = TileForm;
  using Params = Policies;
  template <typename Scheduler>
  using Helper = NoHelper;
  static constexpr int kWidth = kMmaWidth;
  static constexpr int kOwnRegisters = 0;  // besides the accumulators
  using Accum = float[kWidth / 2];

  // `warp` counts the consumers'.
  __device__ MmaStream(const Params& params, int warp, int split = 0)
      : params_(params),
        layout_(params.weights),
        first_group_(warp / kWarpgroupWarps * kMmaRows / kGroupRows),
        ring_(params.pipeline),
        release_(params.schedule.cluster, split) {}

  // Dense weights need nothing before their stages.
  __device__ static void begin(const auto& /*scheduler*/) {}
  __device__ static void set_up() {}
  __device__ static void open_tile(Accum& /*accum*/, const auto& /*scheduler*/) {}

  // Stages of this tile that have been started.
  [[nodiscard]] __device__ int step() const { return step_; }

  // Starts one more stage, and then others until `end`. The last may be left running.
  template <int kUsedWidth = kAnyWidth>
  __device__ __forceinline__ void multiply_until(Accum& accum, int end, bool in_tail) {
    if constexpr (kUsedWidth == kAnyWidth && TileForm::kForm == Form::kSwapped &&
                  kWidth >= kNarrowestWithTail) {
      if (in_tail) {
        with_tail_width<kNarrowestTail, kWidth, kWidthStep>(
            params_.schedule.tail_tokens, [&]<int kTail> { multiply_stages<kTail>(accum, end); });
        return;
      }
    }
    multiply_stages<kUsedWidth == kAnyWidth ? kWidth : kUsedWidth>(accum, end);
  }

  __device__ __forceinline__ void drain() {
    ptx::wgmma_wait<0>();
    release_.flush();
  }

  template <int kUsedWidth = kAnyWidth>
  __device__ __forceinline__ void finish_tile(Accum& accum) {
    drain();
    step_ = 0;
#pragma unroll
    for (float& value : accum) ptx::pin(value);
  }

 private:
  // Narrow tiles feel every instruction of this loop.
  template <int kUsedWidth>
  __device__ __forceinline__ void multiply_stages(Accum& accum, int end) {
    const ByOperand<int> first_groups = TileForm::operands(first_group_, 0);
    const uint32_t weight_offset = first_groups.weights * layout_.group_stride;
    const uint32_t token_offset = first_groups.tokens * kGroupBytes;
#pragma unroll 1
    do {
      uint32_t weights = first_weight_box(layout_, ring_) + weight_offset;
      uint32_t tokens = ring_.tokens() + token_offset;
      const uint32_t empty_barrier = ring_.empty_barrier();
      // Here and not at the loop's end, so that the caller's stores run under the MMAs.
      if (kUsedWidth == kWidth && params_.pipeline.drains) drain();
      ring_.wait_full();
      multiply_box<kUsedWidth>(accum, weights, tokens, step_);
      ring_.advance();
      ptx::wgmma_wait<1>();
      release_.flush();
      release_.hold(empty_barrier);
      if constexpr (kUsedWidth == kWidth) {  // a tail has stages of one box
#pragma unroll 1
        for (int box = 1; box < params_.pipeline.stage_boxes; ++box) {
          weights += layout_.box_stride;
          tokens += params_.pipeline.shared.token_box_bytes;
          multiply_box<kUsedWidth>(accum, weights, tokens, 1);
        }
      }
    } while (++step_ < end);
  }

  template <int kUsedWidth>
  __device__ __forceinline__ void multiply_box(Accum& accum, uint32_t weights, uint32_t tokens,
                                               int accumulate) const {
    auto& used = reinterpret_cast<float (&)[kUsedWidth / 2]>(accum);
    const int group_stride = layout_.group_stride;
    ptx::wgmma_fence();
#pragma unroll
    for (int slice = 0; slice < kBoxK / kMmaK; ++slice) {
      const auto [m, n] = TileForm::sides(operand_descriptor(weights, group_stride, slice),
                                          operand_descriptor(tokens, kGroupBytes, slice));
      ptx::wgmma<Element>(used, m, n, slice > 0 ? 1 : accumulate);
    }
    ptx::wgmma_commit();
  }

  const Params& params_;
  const DenseWeights& layout_;
  int first_group_;  // of the rows on the MMA's M side
  Ring ring_;
  int step_ = 0;
  ReleaseOf<Params> release_;
};

}  // namespace solgemm::internal::hopper
