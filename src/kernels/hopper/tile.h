// How the Hopper kernel divides a tile. Each consumer warpgroup takes 64 of the MMA's M side.
#pragma once

#include "kernels/tiled/geometry.h"

namespace solgemm::internal::hopper {

inline constexpr int kMmaRows = 64;
inline constexpr int kMaxConsumers = 2;
inline constexpr int kMaxWidth = 256;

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

constexpr int mma_width(const Plan& plan) { return mma_extent(plan.tile).n; }

constexpr int consumers(const Plan& plan) { return ceil_div(mma_extent(plan.tile).m, kMmaRows); }

constexpr int threads(const Plan& plan) { return (1 + consumers(plan)) * kWarpgroupThreads; }

constexpr TileDemand tile_demand(const Plan& plan) {
  // A plain tile's spare token rows, under 8 KB, fall in the chunks that follow the ring.
  const auto read = [&](auto form) {
    return form.operands(consumers(plan) * kMmaRows, mma_width(plan));
  };
  return {.mma_rows = with_form(plan.tile.form, read).weights,
          .stored_tokens = plan.tile.tokens,
          .storing_warpgroups = consumers(plan)};
}

// This kernel's part of validate.h.
constexpr const char* broken_rule(const Plan& plan) {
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
