// The Blackwell kernel in its software model, as a back end for the tests' checks.
#pragma once

#include <gtest/gtest.h>

#include <stdexcept>
#include <vector>

#include "blackwell/model/model.h"
#include "blackwell/suite.h"
#include "cuda_backend.h"
#include "plan/blackwell/geometry.h"
#include "plan/parts.h"
#include "plan/planning.h"
#include "support/plan_backend.h"

namespace solgemm::test {

// So few SMs that a small problem gives each of them several tiles.
inline internal::Gpu small_b200() {
  internal::Gpu gpu = b200();
  gpu.sm_count = 4;
  return gpu;
}

// Keeps each plan's tile, tail, stages and cluster, and fits its grid and parts to the shape.
inline Planner refitted(const std::vector<internal::Plan>& plans) {
  return [plans](const internal::Shape& shape) {
    std::vector<internal::Plan> fitted = plans;
    for (internal::Plan& plan : fitted) {
      internal::Gpu gpu = small_b200();
      if (plan.cluster.splits_k) gpu.sm_count = 1 << 20;
      const int tail_tokens = plan.schedule.tail_tokens;
      plan.kernel = internal::Kernel::kBlackwell;
      plan.parts = parts_of(shape, gpu);
      plan = completed(plan, internal::blackwell::tile_demand(plan), shape, gpu);
      plan.schedule.tail_tokens = tail_tokens;
    }
    return fitted;
  };
}

// A misuse is thrown, as a refusal would be.
inline Backend model_backend(const Planner& planner, const model::Sabotage& sabotage = {}) {
  const auto launch = [sabotage](const internal::Problem& problem, const internal::Plan& plan) {
    const model::Misuses misuses = model::run(problem, plan, sabotage);
    if (misuses != 0) throw std::runtime_error(model::describe(misuses) + plan_name(plan));
  };
  Backend backend = backend_of(planner, launch);
  if (model::is_emulated()) backend.memory = Memory(SOLGEMM_CPU);
  return backend;
}

class BlackwellModel : public testing::Test {
 protected:
  void SetUp() override {
    if (model::is_emulated()) return;
    SOLGEMM_NEED_GPU();
    if (internal::current_gpu().compute_capability != 90) GTEST_SKIP() << "not a Hopper GPU";
  }
};

}  // namespace solgemm::test
