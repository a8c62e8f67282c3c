#pragma once

#include "kernels/blackwell/accumulators.cuh"
#include "kernels/blackwell/descriptors.h"
#include "kernels/schedule/split_k.cuh"
#include "kernels/weights/dense.cuh"

namespace solgemm::internal::blackwell {

// The one thread that starts the group's MMAs. It never waits for them: commits tell the others.
template <typename Variant, typename Isa>
class Multiplier {
 public:
  __device__ Multiplier(const DenseParams& params, const Accumulators<Variant, Isa>& accumulators)
      : params_(params),
        layout_(params.weights),
        ring_(params.pipeline),
        accumulators_(accumulators) {}

  // Returns when both accumulators are free again, after which no CTA signals this one.
  __device__ void run() {
    const int split_steps =
        Variant::kSplitK ? params_.pipeline.split_steps : params_.pipeline.steps;
    for (typename Variant::Scheduler scheduler(params_.schedule); !scheduler.done();
         scheduler.advance()) {
      const BySide<int> mma = Variant::mma(params_, scheduler.tokens());
      const uint32_t instruction =
          instruction_descriptor(kIsBf16<Element>, mma.m * Variant::kCtas, mma.n);
      for_each_split(params_.pipeline.steps, split_steps,
                     [&](int steps) { fill_accumulator(instruction, steps); });
    }
    for (int i = 0; i < kAccumulatorStages; ++i, accumulators_.advance()) accumulators_.wait_free();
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

  __device__ void multiply_stage(uint32_t accum, uint32_t instruction, int step) const {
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
        Isa::multiply(accum, operands.m, operands.n, instruction, k_bytes > 0 || (step | box) != 0);
      }
      weights = advanced(weights, layout_.box_stride);
      tokens = advanced(tokens, params_.pipeline.shared.token_box_bytes);
    } while (++box < params_.pipeline.stage_boxes);
    Isa::commit(ring_.empty_barrier());
  }

  const DenseParams& params_;
  const DenseWeights& layout_;
  Ring ring_;
  Accumulators<Variant, Isa> accumulators_;
};

}  // namespace solgemm::internal::blackwell
