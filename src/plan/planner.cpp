#include "plan/planner.h"

#include <array>
#include <locale>
#include <sstream>

#include "error.h"
#include "plan/blackwell/plan.h"
#include "plan/hopper/plan.h"
#include "plan/planning.h"
#include "plan/portable/plan.h"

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
    Planner{"blackwell", "TMA and tcgen05; has not yet run on a B200", default_blackwell_plan,
            blackwell_plans},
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
  // Only Hopper's kernel decodes packed weights, and only those with one list a group.
  const bool reads_weights =
      shape.format == WeightFormat::kDense ||
      (gpu.tuned_kernel == Kernel::kHopper && shape.k <= packed::kSpanColumns);
  return tma_can_address(shape) && reads_weights ? gpu.tuned_kernel : Kernel::kPortable;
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
  const auto& [kernel, tile, cluster, pipeline, schedule, parts] = plan;
  std::ostringstream name;
  name.imbue(std::locale::classic());
  name << planner(kernel).name << (tile.format == WeightFormat::kPacked ? "-packed" : "")
       << (tile.form == Form::kPlain ? "-plain-" : "-") << tile.rows << "x" << tile.tokens;
  if (kernel == Kernel::kPortable) return name.str();
  name << "x" << pipeline.stage_k << "-s" << pipeline.stages;
  if (pipeline.run_stages > 1) name << "r" << pipeline.run_stages;
  if (pipeline.token_lag > 0) name << "t" << pipeline.token_stages();
  name << (cluster.splits_k ? "-split" : "-c") << cluster.ctas;
  if (schedule.tail_tokens > 0) name << "-tail" << schedule.tail_tokens;
  if (schedule.streams_tokens && schedule.band_tiles == 1) name << "-across";
  if (pipeline.drains) name << "-drain";
  if (pipeline.promotes && !pipeline.drains) name << "-l2";
  return name.str();
}

std::string describe_plan(const Plan& plan, const Shape& shape, const Gpu& gpu) {
  const auto& [kernel, tile, cluster, pipeline, schedule, parts] = plan;
  std::ostringstream text;
  text << "plan     " << plan_name(plan) << "\n"
       << "kernel   " << planner(kernel).summary << "\n"
       << "tile     " << tile.rows << " weight rows x " << tile.tokens << " tokens\n"
       << "tiles    " << ceil_div<int64_t>(shape.n, tile_columns(plan, shape)) << " along N x "
       << ceil_div<int64_t>(shape.m, tile.tokens) << " along M\n";
  if (shape.format == WeightFormat::kPacked) text << "weights  packed, 12 bits each\n";
  if (parts.count > 1) {
    text << "split-K  " << parts.count << " parts of " << parts.k << ", "
         << (cluster.splits_k ? "one for each CTA of a cluster" : "which a CTA takes in turn")
         << "\n";
  }
  if (kernel == Kernel::kPortable) return text.str();
  text << "form     " << (tile.form == Form::kSwapped ? "swapped: weights" : "plain: tokens")
       << " on the MMA's M side\n"
       << "grid     " << schedule.ctas << " CTAs on " << gpu.sm_count << " SMs, up to "
       << ceil_div<int64_t>(job_grid(plan, shape).count(), schedule.ctas / cluster.ctas)
       << " tiles each, in clusters of " << cluster.ctas << "\n"
       << "ring     " << pipeline.stages << " stages, each " << pipeline.stage_k << " of K\n";
  if (pipeline.run_stages > 1 || pipeline.token_lag > 0) {
    text << "copies   weights in runs of " << pipeline.run_stages * pipeline.stage_k
         << " of K, tokens up to " << pipeline.token_stages() << " stages ahead\n";
  }
  if (pipeline.drains) text << "release  each stage is freed before the next is multiplied\n";
  if (pipeline.promotes) text << "L2       fetches the weights 256 bytes at a time\n";
  if (schedule.streams_tokens) text << "tokens   pass through L2 once, and are not kept\n";
  if (schedule.tail_tokens > 0) {
    text << "tail     the last wave is cut anew, into tiles of " << schedule.tail_tokens
         << " tokens\n";
  }
  if (job_grid(plan, shape).along_tokens > 1) {
    text << "order    bands of " << schedule.band_tiles * job_tokens(plan) << " tokens\n";
  }
  return text.str();
}

}  // namespace solgemm::internal
