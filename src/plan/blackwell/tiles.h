// The tiles and clusters that are worth modelling.
#pragma once

#include "plan/blackwell/geometry.h"
#include "plan/parts.h"
#include "plan/planning.h"

namespace solgemm::internal::blackwell {

// The GPU with only the SMs that clusters of this size can fill.
constexpr Gpu filled_by(int cluster, Gpu gpu) {
  constexpr int kMostSmsInLargeClusters = 120;  // of a B200's, as others report
  if (cluster == 1) return gpu;
  int sms = cluster * resident_clusters(cluster, gpu);
  if (cluster > kPair) sms = std::min(sms, kMostSmsInLargeClusters);
  gpu.withheld_sms += gpu.sm_count - sms;
  gpu.sm_count = sms;
  return gpu;
}

// From the widest down, each the narrowest that covers M in so many tiles, while `use` is true.
template <typename Use>
void for_each_width(Plan plan, const Shape& shape, const Use& use) {
  const int step = width_step(plan);
  for (int most = widest(plan); most > 0; most = plan.tile.tokens - step) {
    plan.tile.tokens = fitted_tokens(shape.m, ceil_div<int64_t>(shape.m, most), step);
    if (!use(plan)) return;
  }
}

// Each with the fewest rows that take no more waves, and with all, which need fewer CTAs.
template <typename Visit>
void visit_swapped_tiles(Plan tall, const Shape& shape, const Gpu& gpu, const Visit& visit) {
  constexpr int kNarrowestInWaves = 128;
  tall.tile.rows = static_cast<int>(std::min<int64_t>(kLanes, fitted_rows(shape, group_of(tall))));
  for_each_width(tall, shape, [&](Plan plan) {
    visit(plan);
    plan.tile.rows = fewest_rows(plan, shape, gpu);
    if (plan.tile.rows < tall.tile.rows) visit(plan);
    return plan.tile.tokens > kNarrowestInWaves || waves(plan, shape, gpu) == 1;
  });
}

// The weights' fine steps fit the number of SMs: the widest tile for each of a few counts of waves.
template <typename Visit>
void visit_plain_tiles(Plan plan, const Shape& shape, const Gpu& gpu, const Visit& visit) {
  constexpr int kWaveCounts = 3;
  const int group = group_of(plan);
  if (shape.m <= (group - 1) * kLanes) return;
  const auto token_jobs = ceil_div<int64_t>(shape.m, group * kLanes);
  plan.tile = {kMaxWidth, fitted_tokens(shape.m, group * token_jobs, kGroupRows), Form::kPlain};
  const int step = std::max(kLoadColumns, group * kGroupRows * shape.epilogue.rows_per_column());
  const int64_t fewest = waves(plan, shape, gpu);
  for (int64_t count = fewest; count < fewest + kWaveCounts; ++count) {
    const int64_t weight_tiles = count * (gpu.sm_count / group) / token_jobs;
    plan.tile.rows = round_up(static_cast<int>(fitted_rows(shape, weight_tiles)), step);
    visit(plan);
  }
}

// A cluster has one tile. On as many SMs as such clusters can fill, and on half.
template <typename Visit>
void visit_splitting_clusters(const Plan& split, const Shape& shape, const Gpu& gpu,
                              const Visit& visit) {
  constexpr int kMostInboxBytes = 64 << 10;  // leaves room for a ring
  const int most = gpu.sm_count / split.cluster.ctas;
  for (const int clusters : {most, most / 2}) {
    for_each_width(split, shape, [&](Plan plan) {
      const int64_t weight_tiles = clusters / ceil_div<int64_t>(shape.m, plan.tile.tokens);
      if (weight_tiles == 0 || fitted_rows(shape, weight_tiles) > kLanes) return false;
      plan.tile.rows = static_cast<int>(fitted_rows(shape, weight_tiles));
      if (receive_buffer_bytes(plan) <= kMostInboxBytes) visit(plan);
      return true;
    });
  }
}

// Calls `visit` with plans that have only a tile, a cluster and the parts of K, some twice.
template <typename Visit>
void for_each_tile(const Shape& shape, const Gpu& gpu, const Visit& visit) {
  Plan plan{.kernel = Kernel::kBlackwell, .parts = parts_of(shape, gpu)};
  for (const int group : {1, kPair}) {
    const Gpu usable = filled_by(group, gpu);
    if (usable.sm_count == 0) break;
    plan.cluster = {group};
    visit_swapped_tiles(plan, shape, usable, visit);
    if (plan.parts.count == 1) visit_plain_tiles(plan, shape, usable, visit);
  }
  if (plan.parts.count == 1) return;
  plan.cluster = {plan.parts.count, true};
  visit_splitting_clusters(plan, shape, filled_by(plan.parts.count, gpu), visit);
}

}  // namespace solgemm::internal::blackwell
