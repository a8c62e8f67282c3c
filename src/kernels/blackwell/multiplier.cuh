#pragma once

#include "kernels/blackwell/accumulators.cuh"
#include "kernels/blackwell/descriptors.h"
#include "kernels/schedule/scheduler.cuh"
#include "kernels/weights/dense.cuh"

namespace solgemm::internal::blackwell {

// The one thread that starts the group's MMAs. It never waits for them: commits tell the others.
template <typename Variant, typename Isa>
class Multiplier {
 public:
  __device__ Multiplier(const DenseParams& params, const Accumulators<Variant, Isa>& accumulators)
      : params_(params.tiled),
        layout_(params.weights),
        ring_(params.tiled),
        accumulators_(accumulators) {}

  // Returns when both accumulators are free again, after which no CTA signals this one.
  __device__ void run() {
    const int part_steps = Variant::kInParts ? params_.part_steps : params_.steps;
    for (TileWalk walk(params_.schedule); !walk.done(); walk.advance()) {
      const BySide<int> mma = Variant::mma(params_, walk.tokens());
      const uint32_t instruction =
          instruction_descriptor(kIsBf16<Element>, mma.m * Variant::kCtas, mma.n);
      int steps_left = params_.steps;
#pragma unroll 1
      do {
        fill_accumulator(instruction, min(steps_left, part_steps));
        steps_left -= part_steps;
      } while (steps_left > 0);
    }
    for (int i = 0; i < kAccumulators; ++i, accumulators_.advance()) accumulators_.wait_free();
  }

 private:
  using Element = Variant::Element;

  __device__ void fill_accumulator(uint32_t instruction, int steps) {
    accumulators_.wait_free();
#pragma unroll 1
    for (int step = 0; step < steps; ++step, ring_.advance()) {
      multiply_stage(accumulators_.address(0, 0), instruction, step);
    }
    accumulators_.commit_full();
    accumulators_.advance();
  }

  __device__ void multiply_stage(uint32_t sums, uint32_t instruction, int step) const {
    uint64_t weights = shared_descriptor(first_weight_box(layout_, ring_), layout_.group_stride);
    uint64_t tokens = shared_descriptor(ring_.tokens(), kGroupBytes);
    ring_.wait_full();
    Isa::fence_after_sync();
    int box = 0;
#pragma unroll 1
    do {
#pragma unroll
      for (int k_bytes = 0; k_bytes < kLineBytes; k_bytes += kMmaK * sizeof(Element)) {
        const BySide<uint64_t> operands =
            Variant::TileForm::sides(advanced(weights, k_bytes), advanced(tokens, k_bytes));
        Isa::multiply(sums, operands.m, operands.n, instruction, k_bytes > 0 || (step | box) != 0);
      }
      weights = advanced(weights, layout_.box_stride);
      tokens = advanced(tokens, params_.shared.token_box_bytes);
    } while (++box < params_.stage_boxes);
    Isa::commit(ring_.empty_barrier());
  }

  const TiledParams& params_;
  const DenseLayout& layout_;
  Ring ring_;
  Accumulators<Variant, Isa> accumulators_;
};

}  // namespace solgemm::internal::blackwell
