#include "plan/portable/plan.h"

#include <algorithm>
#include <array>
#include <limits>
#include <ranges>

#include "plan/parts.h"
#include "plan/portable/menu.h"
#include "plan/validate.h"

namespace solgemm::internal::portable {
namespace {

// A guess where rows are unaligned, right for contiguous ones. The kernel looks for itself.
Copies copies_of(const Shape& shape) {
  if (shape.inputs_aligned) return Copies::kChunks;
  return shape.k % 4 == 0 ? Copies::kHalves : Copies::kShifted;
}

// In the order of Copies.
constexpr std::array<Menu, 3> menus_of(WeightFormat format, bool splits_k) {
  return {Menu(format, splits_k, Copies::kChunks), Menu(format, splits_k, Copies::kHalves),
          Menu(format, splits_k, Copies::kShifted)};
}

template <bool kSplitK>
constexpr auto kDenseMenus = menus_of(WeightFormat::kDense, kSplitK);
template <bool kSplitK>
constexpr auto kPackedMenus = menus_of(WeightFormat::kPacked, kSplitK);

const Menu& menu_for(const Shape& shape, const Parts& parts) {
  const bool packed = shape.format == WeightFormat::kPacked;
  const auto& whole = packed ? kPackedMenus<false> : kDenseMenus<false>;
  const auto& split = packed ? kPackedMenus<true> : kDenseMenus<true>;
  return (parts.count > 1 ? split : whole).at(static_cast<size_t>(copies_of(shape)));
}

// Null if there is no such tile.
const Option* option_for(const Plan& plan, const Shape& shape) {
  const Menu& menu = menu_for(shape, plan.parts);
  const Option* option = menu.find(plan.tile.rows, plan.tile.tokens);
  return option == menu.end() ? nullptr : option;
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

}  // namespace

// Of a tile and its mirror image, the one with more tokens measures a little faster, so it is
// first.
std::vector<Plan> candidates(const Shape& shape, const Gpu& gpu) {
  const Parts parts = parts_of(shape, gpu);
  std::vector<Plan> plans;
  for (const Option& option : std::views::reverse(menu_for(shape, parts))) {
    const Geometry& geometry = option.geometry;
    const int64_t tiles = std::max<int64_t>(tiles_of(geometry, shape), 1);
    const auto waves = ceil_div<int64_t>(tiles, gpu.sm_count);
    plans.push_back({.kernel = Kernel::kPortable,
                     .tile = {geometry.rows, geometry.tokens},
                     .pipeline = {.stage_k = geometry.warp.depth, .stages = option.stages},
                     .schedule = {.ctas = static_cast<int>(ceil_div(tiles, waves))},
                     .parts = parts});
  }
  return plans;
}

// The busiest SM's time or the time to read the weights, and then the stores.
double modelled_ns(const Plan& plan, const Shape& shape, const Gpu& gpu) {
  const Option& option = *option_for(plan, shape);
  const auto& [warp, rows, tokens] = option.geometry;
  // A tile that the batch leaves half empty is never the default.
  if (tokens / 2 >= std::max<int64_t>(shape.m, kFragment)) {
    return std::numeric_limits<double>::infinity();
  }
  const auto waves =
      static_cast<double>(ceil_div<int64_t>(tiles_of(option.geometry, shape), gpu.sm_count));
  const auto k = static_cast<double>(shape.k);
  const double steps =
      waves * static_cast<double>((shape.k + warp.depth - 1) & -warp.depth) / kFragment;
  const double step = (option.tensor_cores * eighth_power(mma_slowness(gpu))) + option.other_limits;
  const double weight_bytes =
      warp.format == WeightFormat::kPacked ? 1.5 : 2 + (8.0 / warp.depth);  // short runs are slower
  const double dram = static_cast<double>(weight_rows(shape)) * k * weight_bytes /
                      std::max(0.835 * gpu.dram_bytes_per_ns, 1.0);
  const double both = (eighth_power(steps) * step) + eighth_power(dram);
  return eighth_root(both) + (0.15 * waves * rows * tokens);
}

const char* broken_rule(const Plan& plan, const Shape& shape, const Gpu& /*gpu*/) {
  return option_for(plan, shape) == nullptr ? "no grid of warps makes its tile" : nullptr;
}

int variant_index(const Plan& plan, const Shape& shape) {
  const Variant& warp = option_for(plan, shape)->geometry.warp;
  return static_cast<int>(std::ranges::find(kVariants, warp) - kVariants.begin());
}

}  // namespace solgemm::internal::portable

namespace solgemm::internal {

portable::Geometry portable_geometry(const Plan& plan, const Shape& shape) {
  validate(plan, shape, Gpu{});
  return portable::option_for(plan, shape)->geometry;
}

}  // namespace solgemm::internal
