#include "kernels/schedule/static_schedule.h"

#include <algorithm>

namespace solgemm::internal {
namespace {

void add_tail(const Shape& shape, const Plan& plan, StaticSchedule& schedule) {
  const Tail tail = tail_of(plan, shape);
  const auto token_jobs = ceil_div<int64_t>(shape.m - tail.first_token, plan.schedule.tail_tokens);
  schedule.jobs = static_cast<uint32_t>(tail.jobs_before + (tail.weight_jobs * token_jobs));
  schedule.tail_start = static_cast<uint32_t>(tail.jobs_before);
  schedule.tail_first_weight_job = static_cast<uint32_t>(tail.first_weight_job);
  schedule.tail_token_jobs = Divisor(token_jobs);
  schedule.tail_first_token = static_cast<int>(tail.first_token);
  schedule.tail_tokens = plan.schedule.tail_tokens;
}

}  // namespace

StaticSchedule StaticSchedule::of(const Shape& shape, const Plan& plan) {
  const JobGrid jobs = job_grid(plan, shape);
  const int64_t band_tiles = plan.schedule.band_tiles;
  const int64_t last_band = (jobs.along_tokens - 1) / band_tiles;
  const int columns = internal::tile_columns(plan, shape);
  const int last_inside = std::max(0, round_up(static_cast<int>(shape.n), kGroupRows) - columns);
  StaticSchedule schedule{.tile_columns = columns,
                          .tile_tokens = plan.tile.tokens,
                          .job_columns = internal::job_columns(plan, shape),
                          .job_tokens = internal::job_tokens(plan),
                          .rank_columns = internal::job_columns(plan, shape) - columns,
                          .rank_tokens = internal::job_tokens(plan) - plan.tile.tokens,
                          .last_column = last_inside,
                          .all_tokens = static_cast<int>(shape.m),
                          .cluster = plan.cluster.neighbours(),
                          .clusters = static_cast<uint32_t>(plan.schedule.ctas / plan.cluster.ctas),
                          .jobs = static_cast<uint32_t>(jobs.count()),
                          .band_tiles = Divisor(band_tiles),
                          .band_jobs = Divisor(band_tiles * jobs.along_weights),
                          .last_band = static_cast<uint32_t>(last_band),
                          .last_band_tiles = Divisor(jobs.along_tokens - (last_band * band_tiles)),
                          .tail_start = static_cast<uint32_t>(jobs.count())};
  if (plan.schedule.tail_tokens > 0) add_tail(shape, plan, schedule);
  return schedule;
}

ByOperand<int64_t> StaticSchedule::first_wave(const Shape& shape) const {
  const auto weight_jobs = ceil_div<int64_t>(clusters, band_tiles.value());
  const int64_t bands = ceil_div(clusters, band_jobs.value());
  return {std::min(shape.n, weight_jobs * job_columns),
          std::min(shape.m, bands * band_tiles.value() * job_tokens)};
}

}  // namespace solgemm::internal
