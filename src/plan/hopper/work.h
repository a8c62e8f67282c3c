// What a plan makes of a call, in the terms of the models in cost.h and traffic.h.
#pragma once

#include "plan/planning.h"

namespace solgemm::internal::hopper {

struct Work {
  JobGrid jobs;
  double waves;
  double busy_share;     // of the GPU's SMs, on average
  double boxes;          // of a CTA in a tile, with the padding
  double padding_boxes;  // past K
  double stages_a_box;
  ByOperand<double> tile;     // rows that one CTA receives
  ByOperand<double> fetched;  // and those of them that it asks for
  bool is_ragged;             // rows are taken to follow one another, so they start inside lines
  bool splits_sectors;        // of C, between two tiles
};

inline Work work_of(const Plan& plan, const Shape& shape, const Gpu& gpu) {
  constexpr int kSectorElements = 16;
  const JobGrid jobs = job_grid(plan, shape);
  const auto all_waves = static_cast<double>(waves(plan, shape, gpu));
  const int k = own_k(plan, shape);
  const int padded_k = round_up(k, plan.pipeline.stage_k * plan.pipeline.run_stages);
  const auto tokens = static_cast<double>(std::min<int64_t>(plan.tile.tokens, shape.m));
  const ByOperand<int> shares = sharers(plan);
  return {.jobs = jobs,
          .waves = all_waves,
          .busy_share = static_cast<double>(jobs.count() * plan.cluster.ctas) /
                        (all_waves * (gpu.sm_count + gpu.withheld_sms)),
          .boxes = 1.0 * padded_k / kBoxK,
          .padding_boxes = 1.0 * (padded_k - k) / kBoxK,
          .stages_a_box = 1.0 * kBoxK / plan.pipeline.stage_k,
          .tile = {1.0 * plan.tile.rows, tokens},
          .fetched = {1.0 * plan.tile.rows / shares.weights, tokens / shares.tokens},
          .is_ragged = shape.k % kBoxK != 0,
          .splits_sectors = tile_columns(plan, shape) % kSectorElements != 0};
}

}  // namespace solgemm::internal::hopper
