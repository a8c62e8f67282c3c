// How the Hopper kernels divide a tile. A consumer warpgroup takes blocks of 64 of the MMA's M
// side.
#pragma once

#include "plan/geometry.h"
#include "plan/stage_masks.h"

namespace solgemm::internal::hopper {

inline constexpr int kMmaRows = 64;
inline constexpr int kUsualConsumers = 2;
inline constexpr int kMaxWidth = 256;
inline constexpr int kWidthStep = 8;
inline constexpr int kNarrowestStaggered = 96;
inline constexpr int kStaggerBoxes = 3;  // enough MMAs to cover a consumer's activations

constexpr int mma_width(const Plan& plan) { return mma_extent(plan.tile).n; }

// Packed tiles of under 193 rows and at least so many tokens have a third consumer. Other tall ones
// give each consumer two blocks.
inline constexpr int kNarrowestWithThreeConsumers = 96;
// With stages of so many boxes, each warp decodes one group of packed rows and not two.
inline constexpr int kThinStageBoxes = 8;
// Beside a packed tile this wide, half the results must wait in shared memory.
inline constexpr int kNarrowestParked = 200;
inline constexpr int kParkedChunks = 4;

constexpr bool decodes(const Plan& plan) { return plan.tile.format != WeightFormat::kDense; }

constexpr int stage_boxes(const Plan& plan) { return plan.pipeline.stage_k / kBoxK; }

constexpr bool is_thin(const Plan& plan) {
  return decodes(plan) && stage_boxes(plan) == kThinStageBoxes;
}

// Of each consumer.
constexpr int blocks(const Plan& plan) {
  const int most_consumers = plan.tile.tokens < kNarrowestWithThreeConsumers ? 2 : 3;
  return decodes(plan) ? ceil_div(plan.tile.rows, most_consumers * kMmaRows) : 1;
}

constexpr int consumers(const Plan& plan) {
  return ceil_div(mma_extent(plan.tile).m, blocks(plan) * kMmaRows);
}

constexpr int threads(const Plan& plan) { return (1 + consumers(plan)) * kWarpgroupThreads; }

// Where a thin tile's warps exchange their accumulators, before the masks.
SOLGEMM_HOST_DEVICE constexpr int gather_bytes(int width) {
  return kWarpgroupWarps * kGroupRows * width * static_cast<int>(sizeof(float));
}

constexpr int result_bytes(const Plan& plan) {
  const bool parks = decodes(plan) && mma_width(plan) >= kNarrowestParked;
  const int writers = consumers(plan) * (parks ? kParkedChunks * kChunkBytes : kWriterBytes);
  return (plan.cluster.splits_k ? receive_buffer_bytes(plan) : writers) +
         (is_thin(plan) ? gather_bytes(mma_width(plan)) : 0);
}

constexpr TileDemand tile_demand(const Plan& plan) {
  TileDemand demand{.mma_rows = plan.tile.rows,
                    .stored_tokens = plan.tile.tokens,
                    .result_bytes = result_bytes(plan)};
  if (consumers(plan) > 1 && mma_width(plan) >= kNarrowestStaggered) {
    demand.stagger_boxes = kStaggerBoxes;
  }
  if (decodes(plan)) {
    demand.mask_stage_bytes = StageMasks::of(plan.tile, stage_boxes(plan)).bytes;
    return demand;
  }
  // A plain tile's spare token rows, under 8 KB, fall in the chunks that follow the ring.
  demand.mma_rows = with_form(plan.tile.form, [&](auto form) {
                      return form.operands(consumers(plan) * kMmaRows, mma_width(plan));
                    }).weights;
  return demand;
}

}  // namespace solgemm::internal::hopper
