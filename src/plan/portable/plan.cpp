#include "plan/portable/plan.h"

#include <algorithm>
#include <array>
#include <limits>
#include <string>

#include "error.h"
#include "plan/parts.h"
#include "plan/portable/menu.h"

namespace solgemm::internal {
namespace {

using portable::Copies;
using portable::Geometry;
using portable::Menu;
using portable::Option;

// A guess where rows are unaligned, right for contiguous ones. The kernel looks for itself.
Copies copies_of(const Shape& shape) {
  if (shape.inputs_aligned) return Copies::kChunks;
  return shape.k % 4 == 0 ? Copies::kHalves : Copies::kShifted;
}

template <WeightFormat kFormat, bool kSplitK>
constexpr std::array kMenus{Menu(kFormat, kSplitK, Copies::kChunks),
                            Menu(kFormat, kSplitK, Copies::kHalves),
                            Menu(kFormat, kSplitK, Copies::kShifted)};

const Menu& menu_for(const Shape& shape, const Parts& parts) {
  using enum WeightFormat;
  const auto& whole = shape.format == kPacked ? kMenus<kPacked, false> : kMenus<kDense, false>;
  const auto& in_parts = shape.format == kPacked ? kMenus<kPacked, true> : kMenus<kDense, true>;
  return (parts.count > 1 ? in_parts : whole).at(static_cast<size_t>(copies_of(shape)));
}

// Two sets of sums for the widest tile of the first release do not fit, so it runs in halves.
const Option& option_for(const TilePlan& tile, const Menu& menu) {
  for (const int tokens : {tile.tokens, tile.tokens / 2}) {
    if (const Option* option = menu.find(tile.rows, tokens); option != menu.end()) return *option;
  }
  throw Failure(SOLGEMM_INTERNAL_ERROR, "the portable kernel has no tile of " +
                                            std::to_string(tile.rows) + " rows by " +
                                            std::to_string(tile.tokens) + " tokens");
}

int64_t tiles_of(const Geometry& geometry, const Shape& shape) {
  return ceil_div<int64_t>(weight_rows(shape), geometry.rows) *
         ceil_div<int64_t>(shape.m, geometry.tokens);
}

// Against an H100's, by the data sheets: cards for graphics have a half or a quarter of the rate.
double mma_slowness(const Gpu& gpu) {
  const int capability = gpu.compute_capability;
  return capability == 80 || capability == 90 || capability / 10 == 10 ? 1 : 3;
}

// The busiest SM's time or the time to read the weights, and then the stores.
double modelled_ns(const Option& option, const Shape& shape, const Gpu& gpu) {
  const auto& [warp, rows, tokens] = option.geometry;
  const auto waves =
      static_cast<double>(ceil_div<int64_t>(tiles_of(option.geometry, shape), gpu.sm_count));
  const auto k = static_cast<double>(shape.k);
  const double steps =
      waves * static_cast<double>((shape.k + warp.depth - 1) & -warp.depth) / portable::kFragment;
  const double step = (option.tensor_cores * eighth_power(mma_slowness(gpu))) + option.other_limits;
  const double weight_bytes =
      warp.format == WeightFormat::kPacked ? 1.5 : 2 + (8.0 / warp.depth);  // short runs are slower
  const double dram = static_cast<double>(weight_rows(shape)) * k * weight_bytes /
                      std::max(0.835 * gpu.dram_bytes_per_ns, 1.0);
  const double both = (eighth_power(steps) * step) + eighth_power(dram);
  return eighth_root(both) + (0.15 * waves * rows * tokens);
}

Plan plan_of(const TilePlan& tile, const Option& option, const Parts& parts, const Shape& shape,
             const Gpu& gpu) {
  const int64_t tiles = std::max<int64_t>(tiles_of(option.geometry, shape), 1);
  const auto waves = ceil_div<int64_t>(tiles, gpu.sm_count);
  return {.kernel = Kernel::kPortable,
          .tile = tile,
          .pipeline = {.stage_k = option.geometry.warp.depth, .stages = option.stages},
          .schedule = {.ctas = static_cast<int>(ceil_div(tiles, waves))},
          .parts = parts};
}

// Of a tile and its mirror image, the one with more tokens measures a little faster.
template <typename Wanted>
const Option* fastest(const Menu& menu, const Shape& shape, const Gpu& gpu, const Wanted& wanted) {
  const Option* best = nullptr;
  double least = std::numeric_limits<double>::infinity();
  for (const Option& option : menu) {
    if (!wanted(option.geometry)) continue;
    if (const double time = modelled_ns(option, shape, gpu); time <= least) {
      least = time;
      best = &option;
    }
  }
  return best;
}

TilePlan tile_of(const Option& option) { return {option.geometry.rows, option.geometry.tokens}; }

}  // namespace

Plan default_portable_plan(const Shape& shape, const Gpu& gpu) {
  const Parts parts = parts_of(shape, gpu);
  const Option& best = *fastest(menu_for(shape, parts), shape, gpu, [&](const Geometry& geometry) {
    return geometry.tokens / 2 < std::max<int64_t>(shape.m, portable::kFragment);
  });
  return plan_of(tile_of(best), best, parts, shape, gpu);
}

// The best tile of each variant, and the three that the first release named.
std::vector<Plan> portable_plans(const Shape& shape, const Gpu& gpu) {
  std::vector<Plan> plans = {default_portable_plan(shape, gpu)};
  const Parts parts = plans.front().parts;
  const Menu& menu = menu_for(shape, parts);
  const auto add = [&](const TilePlan& tile) {
    if (std::ranges::find(plans, tile, &Plan::tile) != plans.end()) return;
    plans.push_back(plan_of(tile, option_for(tile, menu), parts, shape, gpu));
  };
  for (const portable::Variant& warp : portable::kVariants) {
    const auto has_it = [&](const Geometry& geometry) { return geometry.warp == warp; };
    if (const Option* best = fastest(menu, shape, gpu, has_it)) add(tile_of(*best));
  }
  for (const TilePlan& tile : {TilePlan{32, 16}, TilePlan{64, 64}, TilePlan{128, 128}}) add(tile);
  return plans;
}

Geometry portable_geometry(const Plan& plan, const Shape& shape) {
  return option_for(plan.tile, menu_for(shape, plan.parts)).geometry;
}

}  // namespace solgemm::internal
