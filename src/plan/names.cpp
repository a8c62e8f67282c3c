// Plans in words.
#include <locale>
#include <sstream>

#include "plan/architecture.h"
#include "plan/geometry.h"
#include "plan/planner.h"

namespace solgemm::internal {

std::string plan_name(const Plan& plan) {
  const auto& [kernel, tile, cluster, pipeline, schedule, parts] = plan;
  std::ostringstream name;
  name.imbue(std::locale::classic());
  name << architecture_of(kernel).name << (tile.format == WeightFormat::kPacked ? "-packed" : "")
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
       << "kernel   " << architecture_of(kernel).summary << "\n"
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
