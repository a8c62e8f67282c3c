#include "planner.h"

#include <array>
#include <locale>
#include <sstream>

#include "error.h"
#include "kernels/blackwell/plan.h"
#include "kernels/hopper/plan.h"
#include "kernels/portable/plan.h"
#include "kernels/tiled/planning.h"

namespace solgemm::internal {
namespace {

struct Planner {
  std::string_view name;
  std::string_view summary;
  Plan (*default_plan)(const Shape&, const Gpu&);
  std::vector<Plan> (*plans)(const Shape&, const Gpu&);
};

// In the order of Kernel.
constexpr std::array kPlanners = {
    Planner{"portable", "mma.sync, for any GPU and alignment", default_portable_plan,
            portable_plans},
    Planner{"hopper", "TMA and wgmma", default_hopper_plan, hopper_plans},
    Planner{"blackwell", "TMA and tcgen05, weights on the MMA's M side; has not yet run on a B200",
            default_blackwell_plan, blackwell_plans},
};

const Planner& planner(Kernel kernel) { return kPlanners.at(static_cast<size_t>(kernel)); }

// TMA's coordinates have 32 bits, and the last tiles overhang the matrix.
bool tma_can_address(const Shape& shape) {
  constexpr int64_t kLargestSide = int64_t{1} << 30;
  constexpr int64_t kLongestK = int64_t{1} << 28;
  return shape.inputs_aligned && shape.k > 0 && shape.k <= kLongestK && shape.m <= kLargestSide &&
         shape.n <= kLargestSide;
}

}  // namespace

Kernel best_kernel(const Shape& shape, const Gpu& gpu) {
  return tma_can_address(shape) ? gpu.tuned_kernel : Kernel::kPortable;
}

Plan choose_plan(const Shape& shape, const Gpu& gpu, Kernel kernel) {
  return planner(kernel).default_plan(shape, gpu);
}

std::vector<Plan> candidate_plans(const Shape& shape, const Gpu& gpu, Kernel kernel) {
  return planner(kernel).plans(shape, gpu);
}

Plan find_plan(const Shape& shape, const Gpu& gpu, std::string_view name) {
  const Kernel best = best_kernel(shape, gpu);
  for (const Kernel kernel : {best, Kernel::kPortable}) {
    if (name == planner(kernel).name) return choose_plan(shape, gpu, kernel);
    if (!name.starts_with(planner(kernel).name)) continue;
    for (const Plan& plan : candidate_plans(shape, gpu, kernel)) {
      if (name == plan_name(plan)) return plan;
    }
  }
  throw Failure(SOLGEMM_INVALID_ARGUMENT,
                "plan '" + std::string(name) + "' is not one that can run this shape on this GPU" +
                    "; the default is " + plan_name(choose_plan(shape, gpu, best)));
}

std::string plan_name(const Plan& plan) {
  std::ostringstream name;
  name.imbue(std::locale::classic());
  name << planner(plan.kernel).name << (plan.swapped ? "-" : "-plain-") << plan.tile_rows << "x"
       << plan.tile_tokens;
  if (plan.kernel == Kernel::kPortable) return name.str();
  name << "x" << plan.stage_k << "-s" << plan.stages;
  if (plan.run_stages > 1) name << "r" << plan.run_stages;
  if (plan.token_lag > 0) name << "t" << plan.token_stages();
  name << "-c" << plan.cluster;
  if (plan.tail_tokens > 0) name << "-tail" << plan.tail_tokens;
  if (plan.drains) name << "-drain";
  return name.str();
}

std::string describe_plan(const Plan& plan, const Shape& shape, const Gpu& gpu) {
  const JobGrid jobs = job_grid(plan, shape);
  std::ostringstream text;
  text << "plan     " << plan_name(plan) << "\n"
       << "kernel   " << planner(plan.kernel).summary << "\n"
       << "tile     " << plan.tile_rows << " weight rows x " << plan.tile_tokens << " tokens\n"
       << "tiles    " << ceil_div<int64_t>(shape.n, tile_columns(plan, shape)) << " along N x "
       << ceil_div<int64_t>(shape.m, plan.tile_tokens) << " along M\n";
  if (plan.kernel == Kernel::kPortable) return text.str();
  text << "form     " << (plan.swapped ? "swapped: weights" : "plain: tokens")
       << " on the MMA's M side\n"
       << "grid     " << plan.ctas << " CTAs on " << gpu.sm_count << " SMs, up to "
       << waves(plan, shape, gpu) << " tiles each, in clusters of " << plan.cluster << "\n"
       << "ring     " << plan.stages << " stages, each " << plan.stage_k << " of K\n";
  if (plan.run_stages > 1 || plan.token_lag > 0) {
    text << "copies   weights in runs of " << plan.run_stages * plan.stage_k
         << " of K, tokens up to " << plan.token_stages() << " stages ahead\n";
  }
  if (plan.drains) text << "release  each stage is freed before the next is multiplied\n";
  if (plan.tail_tokens > 0) {
    text << "tail     the last wave is cut anew, into tiles of " << plan.tail_tokens << " tokens\n";
  }
  if (jobs.along_tokens > 1)
    text << "order    bands of " << plan.band_tiles * job_tokens(plan) << " tokens\n";
  return text.str();
}

}  // namespace solgemm::internal
