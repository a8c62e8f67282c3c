// The sizes that follow from a plan of a tuned kernel. The planners and the launch both use them.
#pragma once

#include <algorithm>
#include <cstdint>

#include "integers.h"
#include "plan/forms.h"
#include "plan/plan.h"
#include "problem.h"

namespace solgemm::internal {

inline constexpr int kWarpThreads = 32;
inline constexpr int kWarpgroupWarps = 4;
inline constexpr int kWarpgroupThreads = kWarpgroupWarps * kWarpThreads;

// A box is 64 elements of K: one 128-byte swizzled line for each of its rows.
inline constexpr int kBoxK = 64;
inline constexpr int kLineBytes = 128;
inline constexpr int kMmaK = 16;
// The swizzle repeats every 8 rows, and a gated tile's gate and up rows alternate in such groups.
inline constexpr int kGroupRows = 8;
inline constexpr int kGroupBytes = kGroupRows * kLineBytes;

inline constexpr int kVectorElements = 8;
inline constexpr int kVectorBytes = 16;

inline constexpr int kPair = 2;        // clusters of 4 would leave SMs idle
inline constexpr int kMostSplits = 8;  // the largest cluster that every GPU must grant
inline constexpr int kMaxTileTokens = 256;
// Swapped tiles of the first width or more may end in a tail of tiles as narrow as the second.
inline constexpr int kNarrowestWithTail = 200;
inline constexpr int kNarrowestTail = 96;
// Weights of up to this size gain nothing by being evicted from L2 first.
inline constexpr double kLargestKeptWeightBytes = 3e6;
inline constexpr int kMaxStages = 16;
inline constexpr int kChunkBytes = 4096;  // results leave through two such buffers a warpgroup
inline constexpr int kWriterBytes = 2 * kChunkBytes;
inline constexpr int kBarrierBytes = 8;
// A full and an empty barrier for each stage, then room for a kernel's own.
inline constexpr int kRingBarrierBytes = 2 * kMaxStages * kBarrierBytes;
inline constexpr int kControlBytes = kRingBarrierBytes + 64;

// In a cluster that splits K, accumulators travel in packets: a warp's 16 weight rows by 8 tokens.
inline constexpr int kPacketRows = 16;
inline constexpr int kPacketTokens = 8;
inline constexpr int kPacketBytes = kPacketRows * kPacketTokens * sizeof(float);

// What a CTA of such a cluster receives.
constexpr int receive_buffer_bytes(const Plan& plan) {
  const int packets = ceil_div(plan.tile.rows, kPacketRows) * (plan.tile.tokens / kPacketTokens);
  return round_up(packets, plan.cluster.ctas) * kPacketBytes;
}

// What a plan's tile asks of a kernel's shared memory.
struct TileDemand {
  int mma_rows;              // weight rows that the MMAs read, which may be more than the tile has
  int stored_tokens;         // token rows that each CTA holds
  int result_bytes;          // through which accumulators or results pass
  int weight_holders = 1;    // CTAs that each hold a part of the tile's weights
  int mask_stage_bytes = 0;  // of packed weights, for each stage of tokens
  int stagger_boxes = 0;     // by which one of two consumers can end a tile ahead of the other
};

// Offsets in bytes. In order: every stage's weights, every stage's tokens, chunks, masks,
// barriers.
struct SharedLayout {
  int weight_stage_bytes;
  int token_box_bytes;
  int token_stage_bytes;
  int mask_stage_bytes;
  int tokens;
  int chunks;
  int masks;
  int barriers;
  int total_bytes;
};

constexpr SharedLayout shared_layout(const Plan& plan, const TileDemand& demand) {
  const int boxes = plan.pipeline.stage_k / kBoxK;
  SharedLayout layout{};
  const int group_bytes = traits_of(plan.tile.format).tile_bytes;
  layout.weight_stage_bytes =
      plan.tile.rows / demand.weight_holders / kGroupRows * group_bytes * boxes;
  layout.token_box_bytes = demand.stored_tokens * kLineBytes;
  layout.token_stage_bytes = layout.token_box_bytes * boxes;
  layout.tokens = round_up(plan.pipeline.stages * layout.weight_stage_bytes, kGroupBytes);
  layout.chunks = layout.tokens + (plan.pipeline.token_stages() * layout.token_stage_bytes);
  // Spare MMA rows multiply whatever follows the tile. They are never stored, but must exist.
  const int last_read = layout.tokens + ((demand.mma_rows - plan.tile.rows) * kLineBytes * boxes *
                                         plan.pipeline.run_stages);
  layout.masks = layout.chunks + demand.result_bytes;
  layout.mask_stage_bytes = demand.mask_stage_bytes;
  layout.barriers =
      std::max(layout.masks + (plan.pipeline.token_stages() * demand.mask_stage_bytes), last_read);
  layout.total_bytes = layout.barriers + kControlBytes;
  return layout;
}

// The deepest ring that fits; under 2, the plan cannot run.
constexpr int most_stages(Plan plan, const TileDemand& demand, const Gpu& gpu) {
  plan.pipeline.stages = 1;
  const SharedLayout one = shared_layout(plan, demand);
  plan.pipeline.stages =
      std::min(kMaxStages, gpu.shared_bytes / (one.weight_stage_bytes + one.token_stage_bytes));
  while (plan.pipeline.stages > 0 && shared_layout(plan, demand).total_bytes > gpu.shared_bytes) {
    --plan.pipeline.stages;
  }
  return plan.pipeline.stages;
}

constexpr int tile_columns(const Plan& plan, const Shape& shape) {
  return plan.tile.rows / shape.epilogue.rows_per_column();
}

// The length of K that one CTA takes of a tile.
constexpr int own_k(const Plan& plan, const Shape& shape) {
  return plan.cluster.splits_k ? plan.parts.k : static_cast<int>(shape.k);
}

// A job is the neighbouring tiles that a cluster takes together, side by side along the MMA's M.
constexpr int job_columns(const Plan& plan, const Shape& shape) {
  return tile_columns(plan, shape) * cluster_tiles(plan).weights;
}

constexpr int job_tokens(const Plan& plan) { return plan.tile.tokens * cluster_tiles(plan).tokens; }

// A cluster's splits of K lie along y.
struct Grid {
  int x;
  int y;
};

constexpr Grid grid_of(const Plan& plan) {
  const int splits = plan.cluster.splits_k ? plan.cluster.ctas : 1;
  return {plan.schedule.ctas / splits, splits};
}

struct JobGrid {
  int64_t along_weights;
  int64_t along_tokens;

  [[nodiscard]] constexpr int64_t count() const { return along_weights * along_tokens; }
};

constexpr JobGrid job_grid(const Plan& plan, const Shape& shape) {
  return {ceil_div<int64_t>(shape.n, job_columns(plan, shape)),
          ceil_div<int64_t>(shape.m, job_tokens(plan))};
}

// The corner of C that a partly filled last wave reaches into: the last weights of the last band.
// Cut into narrower tiles, it gives more clusters a share and ends sooner.
struct Tail {
  int64_t jobs_before;
  int64_t first_weight_job;
  int64_t weight_jobs;
  int64_t first_token;
  int64_t most_token_tiles;  // into which it can be cut without another wave
};

constexpr Tail tail_of(const Plan& plan, const Shape& shape) {
  const JobGrid jobs = job_grid(plan, shape);
  const int64_t clusters = plan.schedule.ctas / plan.cluster.ctas;
  const int64_t band_tiles = ((jobs.along_tokens - 1) % plan.schedule.band_tiles) + 1;
  const int64_t last_wave = ((jobs.count() - 1) % clusters) + 1;
  const int64_t weight_jobs = std::min(ceil_div(last_wave, band_tiles), jobs.along_weights);
  const int64_t jobs_before = jobs.count() - (weight_jobs * band_tiles);
  return {.jobs_before = jobs_before,
          .first_weight_job = jobs.along_weights - weight_jobs,
          .weight_jobs = weight_jobs,
          .first_token = (jobs.along_tokens - band_tiles) * plan.tile.tokens,
          .most_token_tiles = (round_up(jobs.count(), clusters) - jobs_before) / weight_jobs};
}

}  // namespace solgemm::internal
