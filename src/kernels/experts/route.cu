// A layer's first kernel: a counting sort of the slots by expert, which also cuts each expert's
// places into tiles. Every sorting CTA counts all slots and then places its own, so none waits for
// another and nothing needs clearing. The order within an expert changes no result, so it varies,
// unless the caller gets rows in that order.
#include "kernels/experts/ahead.cuh"
#include "kernels/experts/params.h"
#include "kernels/ptx/threads.cuh"

namespace solgemm::internal::experts {
namespace {

constexpr int kBatch = 4;  // of a thread's ids, which it loads together

struct Counts {
  int slots;
  int tiles;
};

// Calls use(slot, token, expert) for the thread's share of these slots.
template <typename Use>
__device__ __forceinline__ void for_each_slot(const RouteParams& params, int first, int end,
                                              const Use& use) {
  const auto threads = static_cast<int>(blockDim.x);
#pragma unroll 1
  for (first += static_cast<int>(threadIdx.x); first < end; first += kBatch * threads) {
    int experts[kBatch];
    uint32_t tokens[kBatch];
#pragma unroll
    for (int i = 0; i < kBatch; ++i) {
      const auto [token, slot] = params.top_k.divide(min(first + (i * threads), end - 1));
      tokens[i] = token;
      experts[i] = expert_of(params.ids, token, slot, params.experts);
    }
#pragma unroll
    for (int i = 0; i < kBatch; ++i) {
      if (first + (i * threads) < end) use(first + (i * threads), tokens[i], experts[i]);
    }
  }
}

__device__ Counts sum_up_to_lane(Counts sum) {
#pragma unroll
  for (int distance = 1; distance < kWarpThreads; distance *= 2) {
    const int slots = __shfl_sync(~0U, sum.slots, ptx::lane() - distance);
    const int tiles = __shfl_sync(~0U, sum.tiles, ptx::lane() - distance);
    if (ptx::lane() >= distance) sum = {sum.slots + slots, sum.tiles + tiles};
  }
  return sum;
}

// By the whole CTA.
__device__ Counts sum_up_to_thread(const Counts& own) {
  __shared__ Counts of_warps[kWarpThreads];
  const int warp = ptx::warp();
  const Counts in_warp = sum_up_to_lane(own);
  if (ptx::lane() == kWarpThreads - 1) of_warps[warp] = in_warp;
  __syncthreads();
  const Counts earlier = sum_up_to_lane(ptx::lane() < warp ? of_warps[ptx::lane()] : Counts{});
  return {in_warp.slots + __shfl_sync(~0U, earlier.slots, kWarpThreads - 1),
          in_warp.tiles + __shfl_sync(~0U, earlier.tiles, kWarpThreads - 1)};
}

// `ends` has, for each expert, the counts of all up to it.
__device__ TokenTile token_tile(const RouteParams& params, const Counts* ends, int index) {
  int expert = 0;
#pragma unroll 1
  for (int end = params.experts; expert < end;) {
    const int middle = (expert + end) / 2;
    if (ends[middle].tiles <= index) {
      expert = middle + 1;
    } else {
      end = middle;
    }
  }
  if (expert == params.experts) return {};
  const Counts start = expert == 0 ? Counts{} : ends[expert - 1];
  const int in_band = (index - start.tiles) % TokenTile::kBandTiles;
  const int band_start = start.slots + ((index - start.tiles - in_band) * params.tile_tokens);
  return {expert, band_start,
          min(ends[expert].slots - band_start, TokenTile::kBandTiles * params.tile_tokens),
          in_band};
}

__device__ void set_place(const RouteParams& params, int slot, int token, int place) {
  params.scratch.places[slot] = place;
  if (place >= 0) params.scratch.tokens[place & ~kSpreadPlace] = token;
}

// By one warp.
__device__ void place_in_order(const RouteParams& params, int first, int end, int* next_places) {
#pragma unroll 1
  for (; first < end; first += kWarpThreads) {
    const int slot = first + ptx::lane();
    const auto [token, choice] = params.top_k.divide(slot);
    const int expert =
        slot < end ? expert_of(params.ids, token, choice, params.experts) : kNoExpert;
    const uint32_t alike = __match_any_sync(~0U, expert);
    const int before = __popc(alike & ((1U << ptx::lane()) - 1));
    const int place = expert == kNoExpert ? kNoPlace : next_places[expert] + before;
    if (slot < end) set_place(params, slot, static_cast<int>(token), place);
    __syncwarp();
    if (expert != kNoExpert && before == 0) next_places[expert] += __popc(alike);
    __syncwarp();
  }
}

// The CTA has a thread for each expert, or more.
__device__ void sort_slots(const RouteParams& params) {
  __shared__ int earlier[kMostExperts];  // than the CTA's own slots; then, its next place
  __shared__ int others[kMostExperts];
  __shared__ Counts ends[kMostExperts];
  const auto thread = static_cast<int>(threadIdx.x);
  const int first = static_cast<int>(blockIdx.x) * params.cta_slots;
  earlier[thread] = others[thread] = 0;
  __syncthreads();
  ptx::wait_for_previous_kernel();
  for_each_slot(params, 0, params.slots, [&](int slot, int /*token*/, int expert) {
    if (expert != kNoExpert) atomicAdd(&(slot < first ? earlier : others)[expert], 1);
  });
  __syncthreads();
  const int count = earlier[thread] + others[thread];
  const Counts end = ends[thread] = sum_up_to_thread({count, ceil_div(count, params.tile_tokens)});
  earlier[thread] += end.slots - count + (count > params.most_gathered ? kSpreadPlace : 0);
  __syncthreads();
  const int end_slot = min(first + params.cta_slots, params.slots);
  if (!params.keeps_order) {
    for_each_slot(params, first, end_slot, [&](int slot, int token, int expert) {
      set_place(params, slot, token,
                expert == kNoExpert ? kNoPlace : atomicAdd(&earlier[expert], 1));
    });
  } else if (ptx::warp() == 0) {
    place_in_order(params, first, end_slot, earlier);
  }
  // From the last thread down, which have the fewest slots to place.
  const auto threads = static_cast<int>(blockDim.x);
#pragma unroll 1
  for (int index = ((static_cast<int>(blockIdx.x) + 1) * threads) - 1 - thread;
       index < params.token_tiles; index += params.sorting_ctas * threads) {
    params.scratch.token_tiles[index] = token_tile(params, ends, index);
  }
}

// The experts of the first few slots.
__device__ void prefetch_weights(const RouteParams& params) {
  const auto [piece, index] = params.ahead_slots.divide(blockIdx.x - params.sorting_ctas);
  const auto [token, slot] = params.top_k.divide(index);
  ptx::wait_for_previous_kernel();
  const int expert = expert_of(params.ids, token, slot, params.experts);
  if (expert != kNoExpert) prefetch_piece(params.ahead, expert, piece, threadIdx.x, blockDim.x);
}

__global__ void __launch_bounds__(kMostExperts) route(const __grid_constant__ RouteParams params) {
  ptx::let_next_kernel_start();
  if (const auto cta = static_cast<int>(blockIdx.x); cta < params.sorting_ctas) {
    sort_slots(params);
  } else {
    prefetch_weights(params);
  }
}

}  // namespace

const void* route_kernel() { return reinterpret_cast<const void*>(&route); }

}  // namespace solgemm::internal::experts
