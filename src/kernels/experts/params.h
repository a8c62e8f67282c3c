// The policies of a grouped product, for Hopper's kernel and for the portable one.
#pragma once

#include <cstdint>

#include "kernels/experts/schedule.h"
#include "kernels/portable/params.h"
#include "kernels/tiled_params.h"

namespace solgemm::internal::experts {

struct GatheredRows {
  const uint8_t* data;
  const int* rows;  // of each place; null if that is the place itself
  uint32_t row_bytes;
  int k;
};

class RoutedTokenLoader;

// On Hopper, rows that lie in the order of their places come by TMA, in pieces. Those are all of
// the down product's, and the tokens that were spread.
struct RoutedTokens {
  using Loader = RoutedTokenLoader;

  GatheredRows gathered;
  int piece_tokens;
  CUtensorMap map;
};

template <typename Loader>
struct StackedLoader;

// To TMA, the experts are one tall matrix with gaps.
template <typename Weights>
struct Stacked : Weights {
  using Loader = StackedLoader<typename Weights::Loader>;
  static constexpr bool kStacked = true;
  // Every lane arrives for its own stores, which is what racecheck can follow.
  static constexpr int kHelperArrivals = Weights::kHelperWarps * 2 * kWarpThreads;

  int expert_rows;  // from one expert's first row to the next one's
};

template <typename Weights>
using HopperParams = KernelParams<Stacked<Weights>, RoutedSchedule, RoutedTokens, OutputOf<int>>;

class PortableTiles;
template <int kDepth>
class PortableGather;

struct PortableParams : portable::Params {
  using Tiles = PortableTiles;
  template <int kDepth>
  using Gather = PortableGather<kDepth>;
  static constexpr Epilogues kEpilogues = Epilogues::kExperts;
  static constexpr bool kRouted = true;

  RoutedSchedule schedule;
  GatheredRows tokens;
};

struct RouteParams {
  SlotValues ids;
  Divisor top_k;
  int slots;
  int experts;
  int tile_tokens;
  int most_gathered;
  int token_tiles;   // at most
  int sorting_ctas;  // the others prefetch
  int cta_slots;     // that each of those places
  bool keeps_order;  // of each expert's slots
  Divisor ahead_slots;
  WeightsAhead ahead;
  Scratch scratch;
};

// A thread for each 8 columns of each token.
struct TokenThreads {
  static constexpr int kCount = 128;  // of a CTA

  struct Place {
    uint32_t token;
    int column;  // which may be past the token's end
  };

  int hidden;
  Divisor token_ctas;

  explicit TokenThreads(int columns)
      : hidden(columns), token_ctas(ceil_div(columns, kCount * kVectorElements)) {}

  [[nodiscard]] SOLGEMM_HOST_DEVICE Place place(uint32_t cta, uint32_t thread) const {
    const auto [token, part] = token_ctas.divide(cta);
    return {token, static_cast<int>(((part * kCount) + thread) * kVectorElements)};
  }
};

struct SpreadParams {
  TokenThreads threads;
  int top_k;
  const int* places;
  const uint16_t* x;
  int64_t x_stride;
  uint16_t* rows;
};

struct SumParams {
  TokenThreads threads;
  int top_k;
  const int* places;
  SlotValues weights;
  const uint16_t* results;
  uint16_t* y;
  int64_t y_stride;
};

// The addresses of the kernels. Each takes one of these structs.
const void* route_kernel();
const void* spread_kernel();
const void* hopper_dense_kernel(int variant, solgemm_dtype dtype);
const void* hopper_packed_kernel(int variant);
const void* portable_kernel(int warp, WeightFormat format, solgemm_dtype dtype);
const void* sum_kernel(solgemm_dtype dtype);

}  // namespace solgemm::internal::experts
