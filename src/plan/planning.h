// The steps of planning that Hopper and Blackwell share.
#pragma once

#include <algorithm>
#include <optional>
#include <vector>

#include "plan/geometry.h"

namespace solgemm::internal {

inline constexpr int kMaxStageK = 512;
inline constexpr int kFewestTokenStages = 4;  // of one box, that hide L2's latency

constexpr double linear_read_ns(const Shape& shape, const Gpu& gpu) {
  constexpr double kReachableShare = 0.92;
  return weight_bytes(shape) / (kReachableShare * gpu.dram_bytes_per_ns);
}

// Times as long as an H100's tensor cores take.
constexpr double tensor_slowness(const Gpu& gpu) {
  return 1.0 * kHopperTensorRate / gpu.tensor_rate;
}

// The narrowest token tile that covers `m` in this many tiles.
constexpr int fitted_tokens(int64_t m, int64_t token_tiles, int step) {
  return static_cast<int>(round_up<int64_t>(ceil_div(m, token_tiles), step));
}

// Jobs that the busiest cluster takes.
constexpr int64_t waves(const Plan& plan, const Shape& shape, const Gpu& gpu) {
  return ceil_div<int64_t>(job_grid(plan, shape).count(), gpu.sm_count / plan.cluster.ctas);
}

// Clusters of this size that can all run at once. Each needs its SMs in one of the GPU's groups of
// 16 or 18, which differ from card to card, and an SM that another kernel holds may spoil one.
constexpr int resident_clusters(int ctas, const Gpu& gpu) {
  const int sms = gpu.sm_count + gpu.withheld_sms;
  const int usable = ctas > kPair ? sms * 8 / 9 : sms;
  // Under a tight limit, a few that may have to wait still beat one CTA's taking all of K.
  constexpr int kSmsWorthWaitingFor = 64;
  const int fewest = ctas > kPair ? kSmsWorthWaitingFor / ctas : 0;
  return std::min(std::max((usable / ctas) - gpu.withheld_sms, fewest), gpu.sm_count / ctas);
}

// Of a plan with no cluster.
constexpr bool pairs_in_as_many_waves(Plan plan, const Shape& shape, const Gpu& gpu) {
  const int64_t waves_alone = waves(plan, shape, gpu);
  plan.cluster.ctas = kPair;
  return job_grid(plan, shape).count() <= waves_alone * resident_clusters(kPair, gpu);
}

// The fewest weight rows that cover N in this many tiles.
constexpr int64_t fitted_rows(const Shape& shape, int64_t weight_tiles) {
  return shape.epilogue.rows_per_column() *
         round_up<int64_t>(ceil_div(shape.n, weight_tiles), kGroupRows);
}

// The plan's tile, cut to the fewest weight rows that take no more waves: then more SMs have work.
constexpr int fewest_rows(const Plan& plan, const Shape& shape, const Gpu& gpu) {
  const int64_t jobs = waves(plan, shape, gpu) * (gpu.sm_count / plan.cluster.ctas);
  const int64_t weight_tiles = jobs / job_grid(plan, shape).along_tokens * plan.cluster.ctas;
  return static_cast<int>(fitted_rows(shape, weight_tiles));
}

// Whether fetching K in runs of this length pads it little.
constexpr bool suits_k(int run_k, const Shape& shape) {
  return round_up<int64_t>(shape.k, run_k) - shape.k <= shape.k / 8;
}

// DRAM likes long runs along a row, so this is the longest stage that still makes a ring and pads K
// little. Weights that are read more than once mostly come from L2, and want a stage more.
constexpr int longest_stage_k(Plan plan, const TileDemand& demand, const Shape& shape,
                              const Gpu& gpu) {
  const int fewest_stages = shape.m <= plan.tile.tokens ? 3 : 4;
  plan.pipeline.stage_k = kMaxStageK;
  while (plan.pipeline.stage_k > kBoxK && (!suits_k(plan.pipeline.stage_k, shape) ||
                                           most_stages(plan, demand, gpu) < fewest_stages)) {
    plan.pipeline.stage_k /= 2;
  }
  return plan.pipeline.stage_k;
}

// The deepest ring that fits. Weights come from DRAM and tokens from L2, so spare room goes to the
// weights: one more short stage, or three whole runs if a run is several stages.
constexpr Plan with_deepest_ring(Plan plan, const TileDemand& demand, const Gpu& gpu) {
  constexpr int kRuns = 3;
  const auto fits = [&](const Plan& ring) {
    return shared_layout(ring, demand).total_bytes <= gpu.shared_bytes;
  };
  plan.pipeline.token_lag = 0;
  if (plan.pipeline.run_stages > 1) {
    plan.pipeline.stages = kRuns * plan.pipeline.run_stages;
    while (plan.pipeline.token_stages() > 0 && !fits(plan)) ++plan.pipeline.token_lag;
    return plan;
  }
  plan.pipeline.stages = most_stages(plan, demand, gpu);
  Plan deeper = plan;
  ++deeper.pipeline.stages;
  ++deeper.pipeline.token_lag;
  return plan.pipeline.stage_k == kBoxK && deeper.pipeline.stages <= kMaxStages && fits(deeper)
             ? deeper
             : plan;
}

// For wide token tiles, which leave no room for long stages: stages of one box, whose weights come
// two stages at a time. Nothing, if that leaves too few stages of tokens.
constexpr std::optional<Plan> with_double_runs(Plan plan, const TileDemand& demand,
                                               const Shape& shape, const Gpu& gpu) {
  plan.pipeline.stage_k = kBoxK;
  plan.pipeline.run_stages = 2;
  plan = with_deepest_ring(plan, demand, gpu);
  if (!suits_k(2 * kBoxK, shape) || plan.pipeline.token_stages() < kFewestTokenStages)
    return std::nullopt;
  return plan;
}

// Fills in the grid and the order of tiles, which follow from the tile and the cluster.
constexpr Plan with_schedule(Plan plan, const Shape& shape, const Gpu& gpu) {
  // What L2 keeps of A while the weights and C pass through it.
  constexpr int64_t kBandBytes = int64_t{20} << 20;
  constexpr int64_t kFewestBandTiles = 8;
  const JobGrid jobs = job_grid(plan, shape);
  const int64_t band_tiles = kBandBytes / (2 * shape.k * job_tokens(plan));
  const int64_t bands = ceil_div(jobs.along_tokens, std::max(band_tiles, kFewestBandTiles));
  plan.schedule.band_tiles = static_cast<int>(ceil_div(jobs.along_tokens, bands));
  plan.schedule.ctas =
      static_cast<int>(ceil_div(jobs.count(), waves(plan, shape, gpu))) * plan.cluster.ctas;
  plan.schedule.tail_tokens = 0;
  return plan;
}

// Fills in what follows from the tile, stage_k, run_stages and the cluster. Under 2 stages, it
// cannot run.
constexpr Plan completed(const Plan& plan, const TileDemand& demand, const Shape& shape,
                         const Gpu& gpu) {
  return with_deepest_ring(with_schedule(plan, shape, gpu), demand, gpu);
}

// A scheduled plan with its last wave cut into the narrowest tiles, of a multiple of `step` tokens,
// that need no further wave. They may be no narrower than the plan's own.
constexpr Plan with_last_wave_cut(const Plan& plan, int step, const Shape& shape, const Gpu& gpu) {
  Plan cut = plan;
  cut.schedule.ctas = gpu.sm_count / plan.cluster.ctas * plan.cluster.ctas;
  const Tail tail = tail_of(cut, shape);
  const int fitted = fitted_tokens(shape.m - tail.first_token, tail.most_token_tiles, step);
  cut.schedule.tail_tokens = std::max(kNarrowestTail, fitted);
  return cut;
}

// The same, but unchanged if that gains nothing, as with few token tiles, where DRAM has its say.
constexpr Plan with_tail(const Plan& plan, int step, const Shape& shape, const Gpu& gpu) {
  constexpr int64_t kFewestTokenTiles = 4;
  if (plan.tile.form != Form::kSwapped || plan.tile.tokens < kNarrowestWithTail ||
      shape.m <= (kFewestTokenTiles - 1) * plan.tile.tokens || waves(plan, shape, gpu) == 1) {
    return plan;
  }
  const Plan cut = with_last_wave_cut(plan, step, shape, gpu);
  const int64_t earlier_jobs =
      (waves(plan, shape, gpu) - 1) * (cut.schedule.ctas / cut.cluster.ctas);
  const bool cuts_all = tail_of(cut, shape).jobs_before <= earlier_jobs;  // a band may be too small
  return cuts_all && cut.schedule.tail_tokens < plan.tile.tokens ? cut : plan;
}

// The share of a whole tile's tokens that its tail's tile lacks.
constexpr double lacking_in_tail(const Plan& plan) {
  const int tail_tokens = plan.schedule.tail_tokens;
  return tail_tokens > 0 ? 1 - (1.0 * tail_tokens / plan.tile.tokens) : 0;
}

// The busiest cluster's time, in whole tiles, with the tail that the tile would get.
constexpr double timed_waves(const Plan& plan, int step, const Shape& shape, const Gpu& gpu) {
  constexpr double kShareSaved = 0.6;  // of the tokens that a tail's tile lacks, on an H100
  const Plan cut = with_tail(with_schedule(plan, shape, gpu), step, shape, gpu);
  return static_cast<double>(waves(plan, shape, gpu)) - (kShareSaved * lacking_in_tail(cut));
}

// Of a CTA, in a tile.
constexpr int own_boxes(const Plan& plan, const Shape& shape) {
  return ceil_div(own_k(plan, shape), kBoxK);
}

// A short call need not set up stages that it never fills.
constexpr Plan without_idle_stages(Plan plan, const Shape& shape, const Gpu& gpu) {
  const int64_t steps =
      waves(plan, shape, gpu) * ceil_div(own_boxes(plan, shape), plan.pipeline.stage_k / kBoxK);
  if (steps < plan.pipeline.token_stages()) {
    plan.pipeline.stages = std::max(2, static_cast<int>(steps));
    plan.pipeline.token_lag = 0;
  }
  return plan;
}

// A narrow layer's weights stay in L2, and its tokens are the stream.
constexpr Plan with_streamed_tokens(Plan plan, const Shape& shape, const Gpu& gpu) {
  constexpr int64_t kWidestNarrowLayer = 1024;
  constexpr double kKeptBytes = 16e6;
  const int64_t rows = weight_rows(shape);
  const bool one_wave = waves(plan, shape, gpu) == 1;
  const bool narrow = rows <= kWidestNarrowLayer && weight_bytes(shape) <= kKeptBytes;
  if (shape.m <= rows || plan.schedule.tail_tokens > 0 || !(one_wave || narrow)) return plan;
  plan.schedule.streams_tokens = true;
  if (!one_wave) plan.schedule.band_tiles = 1;
  return plan;
}

inline void add_new(std::vector<Plan>& plans, const Plan& plan) {
  if (std::ranges::find(plans, plan) == plans.end()) plans.push_back(plan);
}

}  // namespace solgemm::internal
