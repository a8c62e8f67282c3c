#include "plan/hopper/candidates.h"

#include <cmath>

#include "plan/hopper/rules.h"
#include "plan/hopper/tiles.h"
#include "plan/hopper/work.h"
#include "plan/planning.h"

namespace solgemm::internal::hopper {
namespace {

// The plan may then break the rule on the tail's width.
Plan with_narrowest_tail(const Plan& plan, const Shape& shape, const Gpu& gpu) {
  if (!decodes(plan)) return with_tail(plan, kWidthStep, shape, gpu);
  const bool has_last_wave = shape.m > plan.tile.tokens && waves(plan, shape, gpu) > 1;
  if (!has_last_wave || plan.schedule.streams_tokens) return plan;
  Plan cut = with_last_wave_cut(plan, kWidthStep, shape, gpu);
  const int built = packed_tail(variant_of(plan, shape));
  if (cut.schedule.tail_tokens > built) return plan;
  cut.schedule.tail_tokens = built;
  return cut;
}

// In bands, where neighbouring CTAs share weights. If the tokens are no fewer, also across the
// weights, where neighbours share tokens. Each with a tail and without.
std::vector<Plan> schedules_of(const Plan& tile, const Shape& shape, const Gpu& gpu) {
  std::vector<Plan> plans;
  const auto add_whole_and_cut = [&](const Plan& plan) {
    plans.push_back(plan);
    if (plan.parts.count == 1) add_new(plans, with_narrowest_tail(plan, shape, gpu));
  };
  Plan plan = with_streamed_tokens(with_schedule(tile, shape, gpu), shape, gpu);
  add_whole_and_cut(plan);
  if (plan.schedule.band_tiles > 1 && shape.m >= weight_rows(shape)) {
    plan.schedule.band_tiles = 1;
    plan.schedule.streams_tokens = true;
    add_whole_and_cut(plan);
  }
  return plans;
}

// Whether the stages' length pads K little, and leaves room for neither too few stages nor more
// than a pipeline can have. A packed kernel has so few lengths that most are tried.
bool has_useful_stages(const Plan& plan, const Shape& shape, const Gpu& gpu) {
  constexpr int kShortK = 24;  // boxes, which stages of an odd length may fit better
  const int boxes = stage_boxes(plan);
  const int all = own_boxes(plan, shape);
  const auto room = [&] { return most_stages(plan, tile_demand(plan), gpu); };
  if (decodes(plan)) {
    const bool pads_little = boxes < kLongPackedStage || suits_k(plan.pipeline.stage_k, shape);
    return boxes == 1 || (pads_little && room() >= (plan.parts.count > 1 ? 2 : 3));
  }
  if (boxes > 1) {
    const bool saves_a_stage = ceil_div(all, boxes) < ceil_div(all, boxes - 1);
    const bool pads_little = round_up(all, boxes) <= all + std::max(1, all / 8);
    if (!saves_a_stage || !pads_little || (boxes % 2 == 1 && all > kShortK)) return false;
    if (room() < (2 * boxes >= all ? 2 : 3)) return false;
  }
  // Only two boxes are sure to divide a split of K.
  const int long_enough = plan.parts.count > 1 ? 2 : 4;
  return boxes >= long_enough || all < kMaxStages || room() < kMaxStages;
}

// Masks wait behind the packed weights that are on their way, so a packed pipeline is fastest
// with little more in flight than DRAM needs.
Plan with_packed_depth(Plan plan, const Shape& shape, const Gpu& gpu) {
  constexpr double kNsInFlight = 2200;
  constexpr int64_t kLongK = 8192;
  constexpr int kFewestStages = 5;
  constexpr int kWidestWithThreeTokenStages = 16;
  PipelinePlan& pipeline = plan.pipeline;
  int stages = shape.k >= kLongK ? 8 : 6;
  int token_stages = pipeline.token_stages();
  if (is_thin(plan)) {  // which also leaves room on the SM for the next kernel's CTA
    stages = plan.tile.rows > kGroupRows ? 3 : 4;
  } else if (stage_boxes(plan) == kLongPackedStage) {
    stages = kFewestStages;
    token_stages = std::min(token_stages, kFewestTokenStages);
  } else if (shape.m <= plan.tile.tokens) {
    const double bytes = kNsInFlight * gpu.dram_bytes_per_ns / plan.schedule.ctas;
    const int stage_bytes = shared_layout(plan, tile_demand(plan)).weight_stage_bytes;
    stages = std::clamp(static_cast<int>(std::lround(bytes / stage_bytes)), kFewestStages, stages);
  }
  if (blocks(plan) == 2) {  // its stages last twice as long
    token_stages = std::min(token_stages, plan.tile.tokens <= kWidestWithThreeTokenStages ? 3 : 4);
  }
  pipeline.stages = std::min(pipeline.stages, stages);
  pipeline.token_lag = std::max(0, pipeline.stages - token_stages);
  return plan;
}

// One long read of dense weights, each by one CTA or pair, at DRAM's pace.
bool is_long_stream(const Plan& plan, const Shape& shape, const Gpu& gpu) {
  constexpr double kLongStreamBytes = 96e6;
  const double tensor_ns = static_cast<double>(waves(plan, shape, gpu)) * own_boxes(plan, shape) *
                           tensor_clocks_per_box(plan, gpu) / kClocksPerNs;
  return weight_bytes(shape) > kLongStreamBytes && shape.m <= job_tokens(plan) &&
         plan.parts.count == 1 && tensor_ns < linear_read_ns(shape, gpu);
}

// DRAM likes long runs along a row, so a wide tile that has room only for short stages fetches the
// weights of two at once. A shallow pipeline wants each stage back as soon as it is multiplied, and
// the gap that this leaves costs less if a second consumer fills it.
Plan fitted_to_a_stream(Plan plan, const Shape& shape, const Gpu& gpu) {
  const TileDemand demand = tile_demand(plan);
  if (stage_boxes(plan) == 1 && plan.tile.form == Form::kSwapped && consumers(plan) == 2 &&
      most_stages(plan, demand, gpu) < 6) {
    plan = with_double_runs(plan, demand, shape, gpu).value_or(plan);
  }
  PipelinePlan& pipeline = plan.pipeline;
  const int shallow = consumers(plan) == 2 ? 5 : 3;
  if (pipeline.token_stages() > shallow || stage_boxes(plan) == kMostStageBoxes) return plan;
  pipeline.drains = true;
  pipeline.promotes = pipeline.run_stages * stage_boxes(plan) == 1;
  if (pipeline.run_stages > 1) pipeline.token_lag = pipeline.stages - kFewestTokenStages;
  return plan;
}

// Fills in what follows from the stages' length.
Plan with_pipeline(Plan plan, const Shape& shape, const Gpu& gpu) {
  plan = with_deepest_ring(plan, tile_demand(plan), gpu);
  if (decodes(plan) && plan.parts.count == 1) return with_packed_depth(plan, shape, gpu);
  plan = without_idle_stages(plan, shape, gpu);
  return is_long_stream(plan, shape, gpu) ? fitted_to_a_stream(plan, shape, gpu) : plan;
}

}  // namespace

std::vector<Plan> candidates(const Shape& shape, const Gpu& gpu) {
  std::vector<Plan> plans;
  for (const Plan& tile : tiles_for(shape, gpu)) {
    for (Plan scheduled : schedules_of(tile, shape, gpu)) {
      for (int boxes = 1; boxes <= kMostStageBoxes; ++boxes) {
        scheduled.pipeline.stage_k = boxes * kBoxK;
        if (!is_built(scheduled, shape) || !has_useful_stages(scheduled, shape, gpu)) continue;
        const Plan plan = with_pipeline(scheduled, shape, gpu);
        if (broken_rule(plan, shape, gpu) == nullptr) plans.push_back(plan);
      }
    }
  }
  return plans;
}

}  // namespace solgemm::internal::hopper
