// The one way in which a plan is chosen, for every architecture.
#pragma once

#include <algorithm>
#include <vector>

#include "plan/plan.h"

namespace solgemm::internal {

// The cheapest first. Plans that cost the same keep their order.
template <typename Cost>
std::vector<Plan> ranked(const std::vector<Plan>& candidates, const Cost& cost) {
  std::vector<std::pair<double, size_t>> order;
  order.reserve(candidates.size());
  for (const Plan& plan : candidates) order.emplace_back(cost(plan), order.size());
  std::ranges::sort(order);
  std::vector<Plan> plans;
  plans.reserve(order.size());
  for (const auto& [price, index] : order) plans.push_back(candidates[index]);
  return plans;
}

template <typename Cost>
Plan choose(const std::vector<Plan>& candidates, const Cost& cost) {
  std::vector<double> costs(candidates.size());
  std::ranges::transform(candidates, costs.begin(), cost);
  return candidates.at(std::ranges::min_element(costs) - costs.begin());
}

}  // namespace solgemm::internal
