#pragma once

#include <algorithm>
#include <functional>
#include <string>
#include <vector>

#include "cuda_backend.h"
#include "plan/planner.h"
#include "support/backend.h"

namespace solgemm::test {

using Planner = std::function<std::vector<internal::Plan>(const internal::Shape&)>;
using Launcher = std::function<void(const internal::Problem&, const internal::Plan&)>;

// Runs the test's own plans in the test's own way. The first plan is the default.
inline Backend backend_of(const Planner& planner, const Launcher& launch) {
  const auto names = [planner](const solgemm_args& args) {
    std::vector<std::string> all;
    for (const internal::Plan& plan : planner(internal::checked_problem(args).shape)) {
      all.push_back(plan_name(plan));
    }
    return all;
  };
  const auto run = [planner, launch](const solgemm_args& args) {
    const internal::Problem problem = internal::checked_problem(args);
    const std::vector<internal::Plan> plans = planner(problem.shape);
    const auto named = [&](const internal::Plan& plan) {
      return args.plan == nullptr || plan_name(plan) == args.plan;
    };
    launch(problem, plans.at(std::ranges::find_if(plans, named) - plans.begin()));
  };
  return {.name = "own plans", .memory = Memory(SOLGEMM_CUDA), .plans = names, .run = run};
}

inline Planner always(const std::vector<internal::Plan>& plans) {
  return [plans](const internal::Shape& /*shape*/) { return plans; };
}

class HopperTest : public testing::Test {
 protected:
  void SetUp() override {
    SOLGEMM_NEED_GPU();
    if (internal::current_gpu().tuned_kernel != internal::Kernel::kHopper) {
      GTEST_SKIP() << "needs a Hopper GPU";
    }
  }
};

}  // namespace solgemm::test
