// The schedule of a matrix product: a persistent grid, whose tiles are dealt out on the host.
//
// A schedule is a policy of KernelParams. Other folders read its constants, `tile_columns`,
// `tile_tokens`, `tail_tokens`, `all_tokens`, `cluster` and `last_column`, call its two functions,
// and find tiles through its Scheduler.
#pragma once

#include <cstdint>

#include "divisor.h"
#include "plan/geometry.h"

namespace solgemm::internal {

template <bool kSplitK>
class StaticScheduler;

struct StaticSchedule {
  template <bool kSplitK>
  using Scheduler = StaticScheduler<kSplitK>;
  static constexpr bool kHasClusters = true;

  int tile_columns;
  int tile_tokens;
  int job_columns;
  int job_tokens;
  int rank_columns;  // from one CTA's tile to the next in its cluster
  int rank_tokens;
  int last_column;  // at which a tile may start
  int all_tokens;
  int cluster;  // CTAs whose tiles are neighbours
  uint32_t clusters;
  uint32_t jobs;
  Divisor band_tiles;  // jobs along M that meet every weight before the next ones start
  Divisor band_jobs;
  uint32_t last_band;
  Divisor last_band_tiles;
  uint32_t tail_start;  // the first job of narrower tiles; `jobs` if there is none
  uint32_t tail_first_weight_job = 0;
  Divisor tail_token_jobs{};
  int tail_first_token = 0;
  int tail_tokens = 0;

  // The last tile along the weights moves back, until it lies inside them.
  static StaticSchedule of(const Shape& shape, const Plan& plan);

  // What the first wave reads: the weight rows behind this many columns of C, and this many tokens.
  [[nodiscard]] ByOperand<int64_t> first_wave(const Shape& shape) const;
};

}  // namespace solgemm::internal
