// A layer's kernels, in their order: route, spread, gate and up, down, and the sum.
#include <algorithm>
#include <variant>

#include "experts/backend.h"
#include "kernels/experts/params.h"
#include "kernels/experts/queue.h"
#include "kernels/pipeline/tensor_map.h"
#include "kernels/shared_memory.h"
#include "plan/experts/variants.h"
#include "plan/hopper/geometry.h"

namespace solgemm::internal::experts {
namespace {

Launch<RouteParams> route_launch(const Layer& layer, const LayerPlan& plan, const Gpu& gpu) {
  constexpr int kFewestThreads = 128;
  constexpr int kThreadSlots = 4;
  constexpr int kMostSortingCtas = 32;
  constexpr int kAheadSlots = 8;
  const Sizes& sizes = layer.shape;
  const int threads = round_up(std::clamp(std::max(sizes.experts, sizes.slots() / kThreadSlots),
                                          kFewestThreads, kMostExperts),
                               kWarpThreads);
  const int sorting = std::min(ceil_div(sizes.slots(), kThreadSlots * threads), kMostSortingCtas);
  const int ahead_slots = std::min(sizes.slots(), std::max(kAheadSlots, sizes.top_k));
  const int expert_pieces = std::max(0, gpu.sm_count - sorting) / ahead_slots;
  const int pieces = expert_pieces * ahead_slots;
  return {route_kernel(),
          sorting + pieces,
          threads,
          0,
          {.ids = layer.ids,
           .top_k = Divisor(sizes.top_k),
           .slots = sizes.slots(),
           .experts = sizes.experts,
           .tile_tokens = plan.tile_tokens,
           .most_gathered = plan.most_gathered,
           .token_tiles = sizes.token_tiles(plan.tile_tokens),
           .sorting_ctas = sorting,
           .cta_slots = ceil_div(sizes.slots(), sorting),
           .keeps_order = layer.shape.keeps_preactivations(),
           .ahead_slots = Divisor(ahead_slots),
           .ahead = pieces > 0 ? WeightsAhead::of(layer, plan, kGateUp, pieces, expert_pieces)
                               : WeightsAhead{},
           .scratch = layer.scratch}};
}

template <typename Params>
Launch<Params> for_each_token(const void* kernel, const Layer& layer, const Params& params) {
  const int ctas = layer.shape.tokens * static_cast<int>(params.threads.token_ctas.value());
  return {kernel, ctas, TokenThreads::kCount, 0, params};
}

Launch<SpreadParams> spread_launch(const Layer& layer) {
  return for_each_token(spread_kernel(), layer,
                        SpreadParams{.threads = TokenThreads(layer.shape.hidden),
                                     .top_k = layer.shape.top_k,
                                     .places = layer.scratch.places,
                                     .x = static_cast<const uint16_t*>(layer.x.data),
                                     .x_stride = layer.x.stride,
                                     .rows = layer.scratch.results});
}

Launch<SumParams> sum_launch(const Layer& layer) {
  return for_each_token(sum_kernel(layer.shape.dtype), layer,
                        SumParams{.threads = TokenThreads(layer.shape.hidden),
                                  .top_k = layer.shape.top_k,
                                  .places = layer.scratch.places,
                                  .weights = layer.weights,
                                  .results = layer.scratch.results,
                                  .y = layer.y,
                                  .y_stride = layer.y_stride});
}

GatheredRows tokens_of(const Layer& layer, const Problem& problem, Product product) {
  return {.data = static_cast<const uint8_t*>(problem.tokens.data),
          .rows = product == kGateUp ? layer.scratch.tokens : nullptr,
          .row_bytes = static_cast<uint32_t>(problem.tokens.stride * kElementBytes),
          .k = static_cast<int>(problem.shape.k)};
}

#ifdef SOLGEMM_WITH_HOPPER
RoutedTokens routed_tokens(const Layer& layer, const Problem& problem, const Plan& plan,
                           Product product) {
  constexpr int kMostPieces = 4;
  const int piece = std::max(plan.tile.tokens / kMostPieces, kGroupRows);
  const InputMatrix in_order =
      product == kGateUp ? InputMatrix{layer.scratch.results, problem.shape.k} : problem.tokens;
  return {tokens_of(layer, problem, product), piece,
          matrix_map(in_order, problem.shape.m, problem.shape.k, piece, plan.kernel)};
}

template <typename Weights>
Launch<HopperParams<Weights>> hopper_launch(const void* kernel, const Layer& layer,
                                            const LayerPlan& layer_plan, Product product,
                                            const Gpu& gpu) {
  allow_shared_memory(kernel, gpu.shared_bytes);  // which also gives a tensor map its context
  const Plan& plan = layer_plan.products[product];
  const TileDemand demand = hopper_demand(plan);
  Problem problem = layer.problem(product);
  HopperParams<Weights> params{};
  params.pipeline = Pipeline::of(problem.shape, plan, demand);
  params.schedule =
      RoutedSchedule::of(layer, layer_plan, product, params.pipeline.shared.total_bytes);
  params.tokens = routed_tokens(layer, problem, plan, product);
  params.output = OutputOf<int>::of(problem);

  const int64_t expert_rows = layer.expert_bytes(product) / layer.row_bytes(product);
  problem.shape.n += (layer.shape.experts - 1) * expert_rows;
  const WeightsSetup<Weights> setup =
      Weights::set_up({problem, plan, demand, params.pipeline, {1, 1}, 0});
  params.weights = {setup.weights, static_cast<int>(expert_rows)};
  params.weight_maps = setup.maps;
  if constexpr (Weights::kHelperWarps > 0)
    params.weights.index.expert_bytes = layer.expert_bytes(product);
  return {kernel, plan.schedule.ctas, hopper::threads(plan),
          params.pipeline.shared.total_bytes + kListBytes, params};
}
#endif

Launch<PortableParams> portable_launch(const Layer& layer, const LayerPlan& layer_plan,
                                       Product product, const Gpu& gpu) {
  const Plan& plan = layer_plan.products[product];
  const Problem problem = layer.problem(product);
  const int warp = kPortableVariants.at(layer_plan.variant).warp;
  const portable::Geometry geometry{portable_warp(warp, problem.shape.format), plan.tile.rows,
                                    plan.tile.tokens};
  const void* kernel = portable_kernel(warp, problem.shape.format, problem.shape.dtype);
  allow_shared_memory(kernel, gpu.shared_bytes);
  const int ring_bytes = geometry.shared_bytes(plan.pipeline.stages);
  PortableParams params{portable::params_of(problem, plan, geometry),
                        RoutedSchedule::of(layer, layer_plan, product, ring_bytes),
                        tokens_of(layer, problem, product)};
  params.streams_weights = layer.shape.slots() <= layer.shape.experts * layer_plan.tile_tokens;
  params.expert_bytes = params.index.expert_bytes = layer.expert_bytes(product);
  return {kernel, plan.schedule.ctas, params.threads(), ring_bytes + kListBytes, params};
}

using ProductLaunch = std::variant<Launch<PortableParams>, Launch<HopperParams<DenseWeights>>,
                                   Launch<HopperParams<PackedWeights>>>;

ProductLaunch product_launch(const Layer& layer, const LayerPlan& plan, Product product,
                             const Gpu& gpu) {
#ifdef SOLGEMM_WITH_HOPPER
  if (plan.kernel == Kernel::kHopper) {
    if (layer.shape.formats[product] == WeightFormat::kPacked) {
      return hopper_launch<PackedWeights>(hopper_packed_kernel(plan.variant), layer, plan, product,
                                          gpu);
    }
    return hopper_launch<DenseWeights>(hopper_dense_kernel(plan.variant, layer.shape.dtype), layer,
                                       plan, product, gpu);
  }
#endif
  return portable_launch(layer, plan, product, gpu);
}

// As many times as it takes for the CTAs' lists to hold every job.
template <typename Params>
void queue_product(Launch<Params>& launch, void* stream, bool overlaps) {
  RoutedSchedule& schedule = launch.params.schedule;
  const uint32_t jobs_at_once = launch.ctas * kListedTiles;
  if (schedule.end_job > jobs_at_once) schedule.ahead = {};
  for (; schedule.first_job < schedule.end_job; schedule.first_job += jobs_at_once) {
    launch.queue(stream, overlaps);
    schedule.follows_routing = false;
  }
}

}  // namespace

void launch(const Layer& layer, const LayerPlan& plan, const Gpu& gpu) {
  if (layer.shape.slots() > 0) {
    ProductLaunch products[] = {product_launch(layer, plan, kGateUp, gpu),
                                product_launch(layer, plan, kDown, gpu)};
    route_launch(layer, plan, gpu).queue(layer.stream, plan.overlaps);
    if (plan.spreads()) spread_launch(layer).queue(layer.stream, plan.overlaps);
    for (ProductLaunch& product : products) {
      std::visit([&](auto& own) { queue_product(own, layer.stream, plan.overlaps); }, product);
    }
  }
  sum_launch(layer).queue(layer.stream, plan.overlaps);
}

}  // namespace solgemm::internal::experts
