// The C++ side of a file of timings. docs/planner.md describes the format.
#pragma once

#include <nlohmann/json.hpp>

#include "cases/case.h"
#include "cases/random_inputs.h"
#include "plan/parts.h"

namespace solgemm::refit {

using Json = nlohmann::ordered_json;

inline cli::Case case_of(const Json& line) {
  const auto epilogue = line.at("epilogue").get<std::string>();
  cli::Case problem{.m = line.at("m")};
  problem.dtype = line.at("dtype") == common::name_of(SOLGEMM_F16) ? SOLGEMM_F16 : SOLGEMM_BF16;
  problem.with_bias = epilogue == "bias";
  for (const solgemm_epilogue gate : common::kGates) {
    if (epilogue == common::name_of(gate)) problem.epilogue = gate;
  }
  problem.packed = line.at("weights") == "packed";
  if (problem.packed) problem.exceptions = cli::kTrainedExceptions;
  problem = cli::with_weight_shape(problem, line.at("n"), line.at("k"));
  cli::check_sizes(problem);
  return problem;
}

// Calls `use` with each field that a file stores of a plan, in order.
template <typename Use>
void for_each_field(internal::Plan& plan, const Use& use) {
  auto& [kernel, tile, cluster, pipeline, schedule, parts] = plan;
  [&](auto&... fields) { (use(fields), ...); }(
      tile.rows, tile.tokens, tile.form, cluster.ctas, cluster.splits_k, pipeline.stage_k,
      pipeline.stages, pipeline.run_stages, pipeline.token_lag, pipeline.drains, pipeline.promotes,
      schedule.ctas, schedule.band_tiles, schedule.tail_tokens, schedule.streams_tokens);
}

inline Json row_of(internal::Plan plan) {
  Json row = Json::array();
  for_each_field(plan, [&](auto field) { row.push_back(static_cast<int>(field)); });
  return row;
}

inline internal::Plan plan_of(const Json& row, const internal::Shape& shape,
                              const internal::Gpu& gpu) {
  internal::Plan plan{.kernel = internal::Kernel::kHopper,
                      .tile = {.format = shape.format, .skewed = is_skewed(shape)},
                      .parts = parts_of(shape, gpu)};
  size_t column = 0;
  for_each_field(plan, [&]<typename Field>(Field& field) {
    field = static_cast<Field>(row.at(column++).get<int>());
  });
  return plan;
}

inline Json card_of(const internal::Gpu& gpu) {
  return {{"sm_count", gpu.sm_count},
          {"shared_bytes", gpu.shared_bytes},
          {"dram_bytes_per_ns", gpu.dram_bytes_per_ns},
          {"tensor_rate", gpu.tensor_rate}};
}

inline internal::Gpu gpu_of(const Json& card) {
  return {.compute_capability = 90,
          .sm_count = card.at("sm_count"),
          .shared_bytes = card.at("shared_bytes"),
          .dram_bytes_per_ns = card.at("dram_bytes_per_ns"),
          .tuned_kernel = internal::Kernel::kHopper,
          .tensor_rate = card.at("tensor_rate")};
}

}  // namespace solgemm::refit
