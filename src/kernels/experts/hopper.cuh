// A grouped product on Hopper: the matrix product's roles, under the experts' policies.
#pragma once

#include <utility>

#include "kernels/experts/gather.cuh"
#include "kernels/experts/hopper_consumer.cuh"

namespace solgemm::internal::experts {

template <typename Loader>
struct StackedLoader {
  template <typename Transport, typename Params>
  __device__ static void load(const Params& params, ptx::TmaCopy copy, int first_box, Tile tile) {
    copy.policy = ptx::cache_policy(!tile.shares_weights);
    tile.column += tile.expert * params.weights.expert_rows;
    Loader::template load<Transport>(params, copy, first_box, tile);
  }
};

// As TmaTokenLoader.
class RoutedTokenLoader {
 public:
  static constexpr bool kByWholeWarps = true;
  static constexpr int kArrivals = kTokenWarps * kWarpThreads;

  __device__ static void prefetch(const RoutedTokens& tokens) {
    ptx::prefetch_tensor_map(&tokens.map);
  }

  __device__ static bool takes_part(const Pipeline& /*pipeline*/, int /*warp*/) { return true; }

  __device__ RoutedTokenLoader(const RoutedTokens& tokens, const Pipeline& pipeline,
                               const RoutedScheduler& scheduler, int warp)
      : tokens_(tokens),
        pipeline_(pipeline),
        warp_(warp),
        gather_(tokens.gathered, scheduler, warp) {}

  __device__ __forceinline__ void open_tile(const RoutedScheduler& scheduler) {
    is_gathered_ = scheduler.is_gathered();
    gather_.open_tile(scheduler);
  }

  template <typename Transport>
  __device__ __forceinline__ void load(const RoutedSchedule& /*schedule*/, const Ring& stage,
                                       int first_box, const Tile& tile) const {
    if (!is_gathered_) {
      load_pieces(stage, first_box, tile);
      return;
    }
    int box = 0;
#pragma unroll 1
    do {
      gather_.copy(stage.tokens() + (box * pipeline_.shared.token_box_bytes),
                   (first_box + box) * kBoxK);
    } while (++box < pipeline_.stage_boxes);
    ptx::arrive_after_copies(stage.full_barrier());
  }

  __device__ static void close(const RoutedSchedule& schedule) {
    RoutedScheduler::look_ahead(schedule, static_cast<int>(threadIdx.x) - kWarpThreads, kArrivals);
    ptx::wait_for_copies();
  }

 private:
  // The warps take them in turn.
  __device__ __forceinline__ void load_pieces(const Ring& stage, int first_box,
                                              const Tile& tile) const {
    const int piece = tokens_.piece_tokens;
    if (!ptx::elect_one()) {
      ptx::arrive(stage.full_barrier());
      return;
    }
    uint32_t bytes = 0;
#pragma unroll 1
    for (int token = warp_ * piece; token < tile.tokens; token += kTokenWarps * piece) {
#pragma unroll 1
      for (int box = 0; box < pipeline_.stage_boxes; ++box, bytes += piece * kLineBytes) {
        const uint32_t lines = stage.tokens() + (box * pipeline_.shared.token_box_bytes);
        ptx::tma_load_2d({&tokens_.map, lines + (token * kLineBytes), stage.full_barrier(),
                          ptx::cache_policy(false)},
                         (first_box + box) * kBoxK, tile.token + token);
      }
    }
    ptx::arrive_expecting(stage.full_barrier(), bytes);
  }

  const RoutedTokens& tokens_;
  const Pipeline& pipeline_;
  int warp_;
  bool is_gathered_ = false;
  Gather<kLineBytes / kVectorBytes, kTokenWarps, kMaxTileTokens> gather_;
};

// The narrowest kernel leaves registers for a second CTA, such as a shared expert's.
template <typename Consumer>
__global__ void __launch_bounds__((1 + hopper::kUsualConsumers) * kWarpgroupThreads,
                                  Consumer::kWidth == TokenTile::kFewestTokens ? 2 : 1)
    hopper_product(const __grid_constant__ typename Consumer::Params params) {
  using Transport = MulticastTransport<SwappedForm>;
  using OwnProducer = Producer<typename Consumer::Params, RoutedScheduler, Transport>;
  // None of this needs the routing.
  const int warp = ptx::warp();
  if (warp >= kWarpgroupWarps) {
    hopper::set_up_ring<OwnProducer>(params, warp);
  } else {
    OwnProducer::prefetch_maps(params, warp);
  }
  if (find_tiles(params.schedule)) hopper::run_roles<Consumer, Transport, true>(params);
}

// Calls `address` with a variant that is known only at run time, as a constant.
template <typename Address>
const void* address_in_list(int variant, const Address& address) {
  return [&]<int... kIndex>(std::integer_sequence<int, kIndex...>) {
    return std::array{address(std::integral_constant<int, kIndex>())...}.at(variant);
  }(std::make_integer_sequence<int, kHopperVariants.size()>());
}

}  // namespace solgemm::internal::experts
