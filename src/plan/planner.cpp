#include "plan/planner.h"

#include <algorithm>
#include <set>

#include "error.h"
#include "plan/architecture.h"
#include "plan/choose.h"
#include "plan/plan_cache.h"

namespace solgemm::internal {
namespace {

// TMA's coordinates have 32 bits, and the last tiles overhang the matrix.
bool tma_can_address(const Shape& shape) {
  constexpr int64_t kLargestSide = int64_t{1} << 30;
  constexpr int64_t kLongestK = int64_t{1} << 28;
  return shape.inputs_aligned && shape.k > 0 && shape.k <= kLongestK && shape.m <= kLargestSide &&
         shape.n <= kLargestSide;
}

auto cost_on(const Architecture& architecture, const Shape& shape, const Gpu& gpu) {
  return [&](const Plan& plan) { return architecture.cost(plan, shape, gpu); };
}

// Each thread has its own, so that no call waits for a lock.
PlanCache& remembered_plans() {
  thread_local PlanCache cache;
  return cache;
}

Plan named_candidate(const Shape& shape, const Gpu& gpu, Kernel kernel, std::string_view name) {
  for (const Plan& plan : architecture_of(kernel).candidates(shape, gpu)) {
    if (name == plan_name(plan)) return plan;
  }
  throw Failure(SOLGEMM_INVALID_ARGUMENT,
                "plan '" + std::string(name) + "' is not one that can run this shape on this GPU" +
                    "; the default is " +
                    plan_name(choose_plan(shape, gpu, best_kernel(shape, gpu))));
}

}  // namespace

Kernel best_kernel(const Shape& shape, const Gpu& gpu) {
  // Of the tuned kernels, only Hopper's decodes packed weights.
  const bool reads_weights =
      shape.format == WeightFormat::kDense || gpu.tuned_kernel == Kernel::kHopper;
  return tma_can_address(shape) && reads_weights ? gpu.tuned_kernel : Kernel::kPortable;
}

Plan choose_plan(const Shape& shape, const Gpu& gpu, Kernel kernel) {
  const Architecture& architecture = architecture_of(kernel);
  return remembered_plans().find(shape, gpu, kernel, architecture.name, [&] {
    return choose(architecture.candidates(shape, gpu), cost_on(architecture, shape, gpu));
  });
}

std::vector<Plan> ranked_plans(const Shape& shape, const Gpu& gpu, Kernel kernel) {
  const Architecture& architecture = architecture_of(kernel);
  return ranked(architecture.candidates(shape, gpu), cost_on(architecture, shape, gpu));
}

std::vector<Plan> candidate_plans(const Shape& shape, const Gpu& gpu, Kernel kernel) {
  const Architecture& architecture = architecture_of(kernel);
  std::vector<Plan> shortlist;
  std::set<int> kinds;
  size_t tiles = 0;
  for (const Plan& plan : ranked_plans(shape, gpu, kernel)) {
    const bool tile_is_listed = std::ranges::any_of(shortlist, [&](const Plan& listed) {
      return listed.tile == plan.tile && listed.cluster == plan.cluster;
    });
    if (!tile_is_listed) {
      const bool is_new_kind = kinds.insert(architecture.kind_of(plan, shape)).second;
      if (!is_new_kind && tiles >= architecture.shortlisted_tiles) continue;
      ++tiles;
    }
    shortlist.push_back(plan);
  }
  return shortlist;
}

Plan find_plan(const Shape& shape, const Gpu& gpu, std::string_view name) {
  const bool portable = name.starts_with(architecture_of(Kernel::kPortable).name);
  const Kernel kernel = portable ? Kernel::kPortable : best_kernel(shape, gpu);
  if (name == architecture_of(kernel).name) return choose_plan(shape, gpu, kernel);
  return remembered_plans().find(shape, gpu, kernel, name,
                                 [&] { return named_candidate(shape, gpu, kernel, name); });
}

}  // namespace solgemm::internal
