#pragma once

#include <functional>
#include <map>
#include <string>
#include <vector>

#include "cuda_backend.h"
#include "plan.h"
#include "support/backend.h"

namespace solgemm::test {

using Launcher =
    std::function<void(const internal::Problem&, const internal::Plan&, const internal::Gpu&)>;

// Runs plans that no planner would pick for a problem small enough to test.
inline Backend backend_of(const std::vector<internal::Plan>& plans, const Launcher& launch) {
  std::map<std::string, internal::Plan> by_name;
  std::vector<std::string> names;
  for (const internal::Plan& plan : plans) {
    names.push_back(plan_name(plan));
    by_name[names.back()] = plan;
  }
  return {.name = "hand-made",
          .memory = Memory(SOLGEMM_CUDA),
          .plans = [names](const solgemm_args& /*args*/) { return names; },
          .run =
              [by_name, launch](const solgemm_args& args) {
                launch(internal::checked_problem(args), by_name.at(args.plan),
                       internal::current_gpu());
              }};
}

class HopperTest : public testing::Test {
 protected:
  void SetUp() override {
    if (!why_no_gpu().empty()) GTEST_SKIP() << why_no_gpu();
    if (internal::current_gpu().tuned_kernel != internal::Kernel::kHopper) {
      GTEST_SKIP() << "needs a Hopper GPU";
    }
  }
};

}  // namespace solgemm::test
