#include "plan/experts/plan.h"

#include <algorithm>
#include <cmath>
#include <limits>

#include "plan/architecture.h"
#include "plan/experts/variants.h"
#include "plan/hopper/geometry.h"

namespace solgemm::internal::experts {
namespace {

constexpr int kMostRows = 128;

double tokens_per_expert(const Sizes& sizes) {
  return static_cast<double>(sizes.slots()) / sizes.experts;
}

// Under even routing.
double likely_token_tiles(const Sizes& sizes, int tile_tokens) {
  const double passed_over = std::max(0.0, 1 - (static_cast<double>(sizes.top_k) / sizes.experts));
  const double chosen = sizes.experts * (1 - std::pow(passed_over, sizes.tokens));
  return std::max({1.0, chosen, static_cast<double>(sizes.slots()) / tile_tokens});
}

// Routing is skewed, and an expert that outgrows a tile has its weights decoded again. But the
// widest packed kernel has a shorter ring and coarser steps of width.
int wanted_tokens(const LayerShape& layer) {
  constexpr double kFewestForWidestPacked = 100;
  const double mean = tokens_per_expert(layer);
  const bool is_packed = layer.formats[kGateUp] == WeightFormat::kPacked;
  const double most =
      is_packed && mean < kFewestForWidestPacked ? kMaxTileTokens / 2 : kMaxTileTokens;
  return std::min(layer.tokens, static_cast<int>(std::min(12 + (3 * mean), most)));
}

// The rows, in multiples of `step`, with which the busiest SM has least to do.
int tile_rows(const LayerShape& layer, Product product, int tile_tokens, int step, const Gpu& gpu) {
  constexpr int kRowsOfOverhead = 16;  // what a tile costs besides its weights
  constexpr int kFewestRows = 32;
  const int64_t rows = weight_rows(layer.of(product));
  const double token_tiles = likely_token_tiles(layer, tile_tokens);
  int best = 0;
  double least = std::numeric_limits<double>::infinity();
  for (int height = kMostRows; height >= kFewestRows; height -= step) {
    const double waves =
        token_tiles * static_cast<double>(ceil_div<int64_t>(rows, height)) / gpu.sm_count;
    const double cost = (waves <= 1 ? 1 : waves + 0.5) * (height + kRowsOfOverhead);
    if (cost < least) best = height, least = cost;
  }
  return best;
}

int ctas_of(const Plan& plan, const LayerShape& layer, Product product, const Gpu& gpu) {
  const auto column_tiles = ceil_div<int64_t>(weight_rows(layer.of(product)), plan.tile.rows);
  return static_cast<int>(
      std::min<int64_t>(gpu.sm_count, layer.token_tiles(plan.tile.tokens) * column_tiles));
}

PipelinePlan hopper_pipeline(const LayerShape& layer, const Shape& shape,
                             const HopperVariant& variant) {
  constexpr int kLongStageBoxes = 4;
  constexpr int kWidestWithLongStages = 32;
  constexpr double kMostTokensWhenPromoting =
      80;  // an expert's, beyond which L2 has no room to spare
  const bool has_tails = variant.tokens >= kNarrowestWithTails;
  PipelinePlan pipeline{.stage_k = variant.boxes * kBoxK};
  pipeline.token_lag = has_tails ? 1 : 0;
  if (shape.format == WeightFormat::kPacked) return pipeline;
  if (variant.tokens <= kWidestWithLongStages && shape.k % (kLongStageBoxes * kBoxK) == 0) {
    pipeline.stage_k = kLongStageBoxes * kBoxK;
  }
  pipeline.promotes = has_tails && tokens_per_expert(layer) < kMostTokensWhenPromoting;
  pipeline.drains = !has_tails;
  return pipeline;
}

// In a short call, a deep ring only makes the masks and the tokens queue behind it.
int useful_stages(const Plan& plan) {
  constexpr int kBytesInFlight = 100 << 10;
  constexpr int kFewestStages = 3;
  if (plan.tile.tokens > TokenTile::kFewestTokens) return kMaxStages;
  const int stage_bytes = shared_layout(plan, hopper_demand(plan)).weight_stage_bytes;
  return std::clamp(kBytesInFlight / stage_bytes, kFewestStages, kMaxStages);
}

Plan hopper_product(const LayerShape& layer, Product product, const HopperVariant& variant,
                    const Gpu& gpu) {
  const Shape shape = layer.of(product);
  // A tile that reached past the matrix would read another expert.
  const auto rows = static_cast<int>(std::min<int64_t>(
      weight_rows(shape), tile_rows(layer, product, variant.tokens, 2 * kGroupRows, gpu)));
  Plan plan{.kernel = Kernel::kHopper,
            .tile = {.rows = rows, .tokens = variant.tokens, .format = shape.format},
            .pipeline = hopper_pipeline(layer, shape, variant)};
  plan.pipeline.stages = useful_stages(plan);
  while (shared_layout(plan, hopper_demand(plan)).total_bytes + kListBytes > gpu.shared_bytes) {
    --plan.pipeline.stages;
  }
  plan.schedule.ctas = ctas_of(plan, layer, product, gpu);
  return plan;
}

Plan portable_product(const LayerShape& layer, Product product, const PortableVariant& variant,
                      const Gpu& gpu) {
  const portable::Variant warp = portable_warp(variant.warp, layer.formats[product]);
  portable::Geometry geometry{warp, tile_rows(layer, product, variant.tokens, warp.rows, gpu),
                              variant.tokens};
  const auto fitting = [&] {
    return (gpu.shared_bytes - kRingBarrierBytes - kListBytes) / geometry.stage_bytes();
  };
  while (fitting() < 2) geometry.rows -= warp.rows;
  Plan plan{
      .tile = {geometry.rows, geometry.tokens},
      .pipeline = {.stage_k = warp.depth, .stages = std::min(fitting(), portable::kMostStages)}};
  plan.schedule.ctas = ctas_of(plan, layer, product, gpu);
  return plan;
}

// cp.async keeps few bytes in flight, so from some number of tokens on a tile waits for them and
// not for its weights. Spreading is paid for once, and gains for each tile of weights.
int most_gathered(const LayerShape& layer) {
  // In an SM's clocks: a box of one token, and then of one tile's weights.
  constexpr double kGathering = 7;
  constexpr double kMultiplying = 4.3;
  constexpr double kSpreading = 14;
  constexpr double kDenseFromDram = 1200;
  constexpr double kOtherWeights = 450;
  constexpr double kBalancedTokens = 192;  // an expert's, from which DRAM has time to spare
  constexpr double kBusiestOverMean = 6;
  const Shape shape = layer.of(kGateUp);
  const double mean = tokens_per_expert(layer);
  const double saved =
      kGathering - (kSpreading * kMostRows / static_cast<double>(weight_rows(shape)));
  if (saved <= kMultiplying) return kAllGathered;
  const bool waits_for_dram = shape.format == WeightFormat::kDense && mean < kBalancedTokens;
  const double most = (waits_for_dram ? kDenseFromDram : kOtherWeights) / saved;
  const double busiest = std::min<double>(layer.tokens, kBusiestOverMean * mean);
  return most < busiest ? static_cast<int>(most) : kAllGathered;
}

template <typename Use>
auto with_variants(Kernel kernel, const Use& use) {
  return kernel == Kernel::kHopper ? use(kHopperVariants) : use(kPortableVariants);
}

// The first that is wide enough, or the last.
int variant_for(int tokens, Kernel kernel) {
  return with_variants(kernel, [&](const auto& variants) {
    const auto wide_enough = std::ranges::find_if(
        variants, [&](const auto& variant) { return variant.tokens >= tokens; });
    return static_cast<int>(std::min(wide_enough, variants.end() - 1) - variants.begin());
  });
}

int first_usable_variant(const LayerShape& shape, Kernel kernel) {
  const bool needs_wide = kernel == Kernel::kHopper && shape.keeps_preactivations();
  return needs_wide ? variant_for(kNarrowestForTraining, kernel) : 0;
}

int default_variant(const LayerShape& shape, Kernel kernel) {
  return std::max(variant_for(wanted_tokens(shape), kernel), first_usable_variant(shape, kernel));
}

LayerPlan plan_of(const LayerShape& shape, const Gpu& gpu, Kernel kernel, int variant) {
  constexpr double kGapNs[] = {2500, 1200};  // before each product's first copy
  LayerPlan plan{.kernel = kernel, .variant = variant, .products = {}};
  // The next kernel's CTAs would wait on the SMs that a limit keeps free.
  plan.overlaps = kernels_overlap(gpu);
  for (const Product product : {kGateUp, kDown}) {
    plan.products[product] =
        kernel == Kernel::kHopper
            ? hopper_product(shape, product, kHopperVariants.at(variant), gpu)
            : portable_product(shape, product, kPortableVariants.at(variant), gpu);
    plan.ahead_bytes[product] = static_cast<int64_t>(kGapNs[product] * gpu.dram_bytes_per_ns);
  }
  if (kernel == Kernel::kHopper) plan.most_gathered = most_gathered(shape);
  plan.tile_tokens = plan.products[kGateUp].tile.tokens;
  return plan;
}

}  // namespace

Kernel best_kernel(const LayerShape& shape, const Gpu& gpu) {
  return gpu.tuned_kernel == Kernel::kHopper && shape.is_tall ? Kernel::kHopper : Kernel::kPortable;
}

std::vector<LayerPlan> candidate_plans(const LayerShape& shape, const Gpu& gpu, Kernel kernel) {
  const int first = default_variant(shape, kernel);
  const int count =
      with_variants(kernel, [](const auto& variants) { return static_cast<int>(variants.size()); });
  std::vector<LayerPlan> plans;
  plans.reserve(count);
  for (int i = 0; i < count; ++i) {
    const int variant = (first + i) % count;
    if (variant >= first_usable_variant(shape, kernel))
      plans.push_back(plan_of(shape, gpu, kernel, variant));
  }
  return plans;
}

std::string plan_name(const LayerPlan& plan) {
  return std::string(architecture_of(plan.kernel).name) + "-" + std::to_string(plan.tile_tokens);
}

LayerPlan find_plan(const LayerShape& shape, const Gpu& gpu, std::string_view name) {
  const bool portable = name.starts_with(architecture_of(Kernel::kPortable).name);
  const Kernel kernel = portable ? Kernel::kPortable : best_kernel(shape, gpu);
  if (name.empty() || name == architecture_of(kernel).name) {
    return plan_of(shape, gpu, kernel, default_variant(shape, kernel));
  }
  const std::vector<LayerPlan> plans = candidate_plans(shape, gpu, kernel);
  const auto named = std::ranges::find(plans, name, plan_name);
  if (named != plans.end()) return *named;
  refuse("plan '" + std::string(name) +
         "' is not one that can run this layer on this GPU; the default is " +
         plan_name(plans.front()));
}

bool kernels_overlap(const Gpu& gpu) {
  constexpr int kFirstWithOverlap = 90;
  return gpu.compute_capability >= kFirstWithOverlap && gpu.withheld_sms == 0;
}

}  // namespace solgemm::internal::experts
