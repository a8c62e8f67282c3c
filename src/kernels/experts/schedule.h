// The schedule of a grouped product. A job is a tile of one expert's tokens by a tile of its
// weights, and the CTAs take the jobs in turn.
#pragma once

#include <cstdint>

#include "divisor.h"
#include "experts/layer.h"
#include "plan/experts/plan.h"

namespace solgemm::internal::experts {

// DRAM would idle from one kernel's last copy to the next one's first. So the earlier kernel asks
// L2 for the start of the weights that follow, in pieces.
struct WeightsAhead {
  const uint8_t* data;
  int64_t expert_bytes;
  uint32_t lines;       // of an expert, as far as they may be read
  uint32_t first_line;  // after the last comes line 0
  uint32_t piece_lines;

  // For `pieces` in all, of which each expert has `expert_pieces`.
  static WeightsAhead of(const Layer& layer, const LayerPlan& plan, Product product, int pieces,
                         int expert_pieces);
};

class RoutedScheduler;

// A policy of KernelParams, as StaticSchedule is.
struct RoutedSchedule {
  template <bool kSplitK>
  using Scheduler = RoutedScheduler;
  static constexpr bool kHasClusters = false;
  static constexpr int kTokenStep = 32;  // of the MMAs' widths, in a wide tile

  const TokenTile* token_tiles;
  uint32_t first_job;  // of this launch
  uint32_t end_job;    // of the product, at most
  Divisor column_tiles;
  int tile_columns;
  int tile_tokens;
  int most_gathered;     // of a band's tokens
  int last_column;       // at which a tile may start
  uint32_t list;         // where the CTA's tiles lie in shared memory
  bool follows_routing;  // so that it must wait before it reads the token tiles
  int cluster = 1;
  WeightsAhead ahead;

  // Of the product's first launch. The list follows all else in shared memory.
  static RoutedSchedule of(const Layer& layer, const LayerPlan& plan, Product product,
                           int other_shared_bytes);
};

}  // namespace solgemm::internal::experts
