// How the Blackwell kernel divides a tile. The MMA's M side lies along the lanes of tensor memory,
// and its N side along the columns.
#pragma once

#include "plan/geometry.h"

namespace solgemm::internal::blackwell {

inline constexpr int kLanes = 128;
inline constexpr int kMaxWidth = 256;
inline constexpr int kLoadColumns = 16;     // that a warp reads at a time
inline constexpr int kMaxSplitWidth = 192;  // its totals are in registers

// The storing warpgroups come first. One more holds the producer warps and the multiplying warp.
inline constexpr int kStoringWarpgroups = 2;
inline constexpr int kStoringWarps = kStoringWarpgroups * kWarpgroupWarps;
inline constexpr int kStoringThreads = kStoringWarps * kWarpThreads;
inline constexpr int kMultiplyingWarp = kStoringWarps + kWarpgroupWarps - 1;
inline constexpr int kThreads = kStoringThreads + kWarpgroupThreads;

// Named barriers. The lower numbers are SwappedWriter's.
inline constexpr int kAllocationBarrier = 1 + kStoringWarpgroups;
inline constexpr int kCtaBarrier = kAllocationBarrier + 1;

inline constexpr int kAccumulatorStages = 2;
inline constexpr int kFewestColumns = 32;  // that tensor memory hands out, in powers of two
inline constexpr int kMostColumns = 512;
static_assert(kAccumulatorStages * kMaxWidth <= kMostColumns);

// The MMA's CTA group: one CTA, or a pair.
constexpr int group_of(const Plan& plan) { return plan.cluster.neighbours(); }

// One CTA's part of the MMA's M side. Half the height reads half as much of shared memory, which is
// what a narrow MMA waits for.
SOLGEMM_HOST_DEVICE constexpr int mma_height(Form form, int group, int weight_rows) {
  return form == Form::kSwapped && group == 1 && weight_rows <= kLanes / 2 ? kLanes / 2 : kLanes;
}

constexpr int mma_height(const Plan& plan) {
  return mma_height(plan.tile.form, group_of(plan), plan.tile.rows);
}

constexpr int width_step(const Plan& plan) {
  return plan.tile.form == Form::kSwapped && group_of(plan) == 1 ? kGroupRows : kLoadColumns;
}

constexpr int widest(const Plan& plan) { return plan.parts.count > 1 ? kMaxSplitWidth : kMaxWidth; }

// Each CTA of a pair holds half of the operand on the N side.
constexpr TileDemand tile_demand(const Plan& plan) {
  constexpr int kWritersBytes = kStoringWarpgroups * kWriterBytes;
  static_assert(kLanes * kLineBytes <= kWritersBytes, "a plain tile's spare tokens fall in them");
  return {.mma_rows = plan.tile.form == Form::kSwapped ? mma_height(plan) : plan.tile.rows,
          .stored_tokens = plan.tile.tokens / sharers(plan).tokens,
          .result_bytes = plan.cluster.splits_k ? receive_buffer_bytes(plan) : kWritersBytes,
          .weight_holders = sharers(plan).weights};
}

}  // namespace solgemm::internal::blackwell
