// The policies of a matrix product on a tuned kernel.
#pragma once

#include "kernels/epilogue/output.h"
#include "kernels/schedule/static_schedule.h"
#include "kernels/tokens/tma_tokens.h"
#include "kernels/weights/dense.h"
#include "kernels/weights/packed.h"

namespace solgemm::internal {

template <typename Weights>
using ProductParams = KernelParams<Weights, StaticSchedule, TmaTokens, OutputOf<int>>;

using DenseParams = ProductParams<DenseWeights>;
using PackedParams = ProductParams<PackedWeights>;

template <typename Params>
Params params_of(const Problem& problem, const Plan& plan, const TileDemand& demand) {
  using Weights = Params::Weights;
  Params params{};
  params.schedule = Params::Schedule::of(problem.shape, plan);
  params.pipeline = Pipeline::of(problem.shape, plan, demand);
  params.tokens = Params::Tokens::of(problem, plan, demand, params.pipeline);
  params.output = Params::Output::of(problem);
  const WeightsSetup<Weights> setup =
      Weights::set_up({problem, plan, demand, params.pipeline,
                       params.schedule.first_wave(problem.shape), params.schedule.last_column});
  params.weights = setup.weights;
  params.weight_maps = setup.maps;
  params.output.up_first = setup.up_first;
  return params;
}

}  // namespace solgemm::internal
