#pragma once

#include <fnmatch.h>

#include <algorithm>
#include <stdexcept>
#include <string>
#include <vector>

#include "plan/planner.h"

namespace solgemm::cli {

// A kernel's candidates, but for those whose names match one of these shell patterns.
inline std::vector<internal::Plan> allowed_plans(const internal::Shape& shape,
                                                 const internal::Gpu& gpu, internal::Kernel kernel,
                                                 const std::vector<std::string>& without) {
  std::vector<internal::Plan> plans = candidate_plans(shape, gpu, kernel);
  std::erase_if(plans, [&](const internal::Plan& plan) {
    const std::string name = plan_name(plan);
    return std::ranges::any_of(without, [&](const std::string& pattern) {
      return fnmatch(pattern.c_str(), name.c_str(), FNM_CASEFOLD) == 0;
    });
  });
  if (plans.empty()) {
    throw std::runtime_error("--without leaves no plan for M=" + std::to_string(shape.m));
  }
  return plans;
}

}  // namespace solgemm::cli
