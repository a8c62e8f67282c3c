// How the Hopper kernels divide a tile. A consumer warpgroup takes blocks of 64 of the MMA's M
// side.
#pragma once

#include "plan/geometry.h"
#include "plan/hopper/exception_scratch.h"

namespace solgemm::internal::hopper {

inline constexpr int kMmaRows = 64;
inline constexpr int kMaxConsumers = 2;
inline constexpr int kMaxWidth = 256;
inline constexpr int kWidthStep = 8;
inline constexpr int kNarrowestStaggered = 96;
inline constexpr int kStaggerBoxes = 3;  // enough MMAs to cover a consumer's activations

constexpr int mma_width(const Plan& plan) { return mma_extent(plan.tile).n; }

// Of each consumer. Only packed tiles may have two.
constexpr int blocks(const Plan& plan) {
  return plan.tile.format == WeightFormat::kPacked
             ? ceil_div(plan.tile.rows, kMaxConsumers * kMmaRows)
             : 1;
}

constexpr int consumers(const Plan& plan) {
  return ceil_div(mma_extent(plan.tile).m, blocks(plan) * kMmaRows);
}

constexpr int threads(const Plan& plan) { return (1 + consumers(plan)) * kWarpgroupThreads; }

constexpr int result_bytes(const Plan& plan) {
  return plan.cluster.splits_k ? receive_buffer_bytes(plan) : consumers(plan) * kWriterBytes;
}

constexpr TileDemand tile_demand(const Plan& plan) {
  TileDemand demand{.mma_rows = plan.tile.rows,
                    .stored_tokens = plan.tile.tokens,
                    .result_bytes = result_bytes(plan)};
  if (plan.tile.format == WeightFormat::kPacked) {
    const int boxes = plan.pipeline.stage_k / kBoxK;
    const int decoders = consumers(plan) * blocks(plan) * kWarpgroupWarps;
    demand.scratch_bytes = masks_offset(boxes);
    demand.token_stage_scratch_bytes = decoders * boxes * packed::kMaskBytes;
    demand.stages_at_a_time = 2 / blocks(plan);
    return demand;
  }
  // A plain tile's spare token rows, under 8 KB, fall in the chunks that follow the ring.
  demand.mma_rows = with_form(plan.tile.form, [&](auto form) {
                      return form.operands(consumers(plan) * kMmaRows, mma_width(plan));
                    }).weights;
  if (consumers(plan) > 1 && mma_width(plan) >= kNarrowestStaggered)
    demand.stagger_boxes = kStaggerBoxes;
  return demand;
}

}  // namespace solgemm::internal::hopper
