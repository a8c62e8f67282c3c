// How the Hopper kernels divide a tile, and which tiles are built. A consumer warpgroup takes
// blocks of 64 of the MMA's M side.
#pragma once

#include <bit>

#include "kernels/tiled/geometry.h"
#include "kernels/weights/mender_scratch.h"

namespace solgemm::internal::hopper {

inline constexpr int kMmaRows = 64;
inline constexpr int kMaxConsumers = 2;
inline constexpr int kMaxWidth = 256;
inline constexpr int kNarrowestWithLead = 96;
inline constexpr int kLeadBoxes = 3;  // enough MMAs to cover a consumer's activations

// The MMA widths that are compiled run from `narrowest` to kMaxWidth.
struct Widths {
  int narrowest;
  int step;

  [[nodiscard]] constexpr bool has(int width) const {
    return width >= narrowest && width <= kMaxWidth && width % step == 0;
  }
};

inline constexpr Widths kSwappedWidths{8, 8};
inline constexpr Widths kPlainWidths{48, 16};

constexpr Widths widths_of(Form form) {
  return form == Form::kSwapped ? kSwappedWidths : kPlainWidths;
}

// The kernels for a K in parts hold two sets of sums, and narrow layers need no fine steps. Plain
// tiles are for the layers that tiles of 128 rows fit badly.
constexpr bool has_split_kernel(int width, Form form, bool packed, Epilogues set) {
  const int widest = set == Epilogues::kUsual ? 192 : 160;
  if (width < 8 || width > (packed ? widest - 64 : widest)) return false;
  if (form == Form::kPlain)
    return !packed && width > kMaxConsumers * kMmaRows && kPlainWidths.has(width);
  return std::has_single_bit(static_cast<unsigned>(width)) || width % (packed ? 32 : 16) == 0;
}

inline constexpr int kLongPackedStage = 4;  // boxes

// A packed kernel has its stage's boxes and its blocks built in, so there are fewer widths of each:
// fine steps only where the tensor cores set the pace, and for the usual epilogues.
constexpr bool has_packed_kernel(int width, int blocks, int boxes, Epilogues set) {
  const bool fine = width == 8 || (width > 128 && set == Epilogues::kUsual);
  if (!kSwappedWidths.has(width) || (width % 16 != 0 && !fine)) return false;
  if (blocks != 1) return blocks == 2 && boxes == 1 && width <= 128;
  if (boxes == kLongPackedStage) return width <= 32;
  return boxes == 1 ? width > 64 : boxes == 2 && width <= 128;
}

inline constexpr int kPackedTailStep = 48;
inline constexpr int kNarrowestPackedWithTail = 192;

SOLGEMM_HOST_DEVICE constexpr bool has_packed_tail(int width, int tail, Epilogues set) {
  return set == Epilogues::kUsual && width >= kNarrowestPackedWithTail && tail >= kNarrowestTail &&
         tail % kPackedTailStep == 0 && tail + kPackedTailStep <= width;
}

constexpr int mma_width(const Plan& plan) { return mma_extent(plan.tile).n; }

// Of each consumer. Only packed tiles may have two.
constexpr int blocks(const Plan& plan) {
  return plan.tile.packed ? ceil_div(plan.tile.rows, kMaxConsumers * kMmaRows) : 1;
}

constexpr int consumers(const Plan& plan) {
  return ceil_div(mma_extent(plan.tile).m, blocks(plan) * kMmaRows);
}

constexpr int threads(const Plan& plan) { return (1 + consumers(plan)) * kWarpgroupThreads; }

constexpr int result_bytes(const Plan& plan) {
  return plan.cluster.splits_k ? inbox_bytes(plan) : consumers(plan) * kWriterBytes;
}

constexpr TileDemand tile_demand(const Plan& plan) {
  TileDemand demand{.mma_rows = plan.tile.rows,
                    .stored_tokens = plan.tile.tokens,
                    .result_bytes = result_bytes(plan)};
  if (plan.tile.packed) {
    const int boxes = plan.pipeline.stage_k / kBoxK;
    const int decoders = consumers(plan) * blocks(plan) * kWarpgroupWarps;
    demand.scratch_bytes = flips_offset(boxes);
    demand.token_stage_scratch_bytes = decoders * boxes * kFlipBytes;
    demand.stages_at_a_time = 2 / blocks(plan);
    return demand;
  }
  // A plain tile's spare token rows, under 8 KB, fall in the chunks that follow the ring.
  demand.mma_rows = with_form(plan.tile.form, [&](auto form) {
                      return form.operands(consumers(plan) * kMmaRows, mma_width(plan));
                    }).weights;
  if (consumers(plan) > 1 && mma_width(plan) >= kNarrowestWithLead) demand.lead_boxes = kLeadBoxes;
  return demand;
}

constexpr const char* broken_packed_rule(const Plan& plan, Epilogues set) {
  const auto& [kernel, tile, cluster, pipeline, schedule, parts] = plan;
  if (tile.form != Form::kSwapped || pipeline.run_stages != 1 || pipeline.drains) {
    return "a packed tile is swapped, and has neither runs nor draining";
  }
  const int boxes = pipeline.stage_k / kBoxK;
  if (parts.count > 1 ? blocks(plan) != 1 || boxes != 1
                      : !has_packed_kernel(tile.tokens, blocks(plan), boxes, set)) {
    return "no packed kernel has its tile and stage";
  }
  if (schedule.tail_tokens != 0 && !has_packed_tail(tile.tokens, schedule.tail_tokens, set)) {
    return "no packed kernel has its tail's width";
  }
  return nullptr;
}

// These kernels' part of validate.h.
constexpr const char* broken_rule(const Plan& plan, const Shape& shape) {
  const Epilogues set = smallest_set_with(shape.epilogue);
  if (plan.parts.count > 1 &&
      !has_split_kernel(mma_width(plan), plan.tile.form, plan.tile.packed, set)) {
    return "no split-K kernel has its MMA's width";
  }
  if (plan.tile.packed) return broken_packed_rule(plan, set);
  if (consumers(plan) > kMaxConsumers) return "its tile is taller than two MMAs";
  if (!widths_of(plan.tile.form).has(mma_width(plan))) return "no kernel has its MMA's width";
  const int tail_tokens = plan.schedule.tail_tokens;
  if (tail_tokens == 0) return nullptr;
  if (plan.tile.tokens < kNarrowestWithTail || tail_tokens < kNarrowestTail ||
      !kSwappedWidths.has(tail_tokens)) {
    return "no kernel has its tail's width";
  }
  return plan.pipeline.stage_k == kBoxK ? nullptr : "a tail needs stages of one box";
}

}  // namespace solgemm::internal::hopper
