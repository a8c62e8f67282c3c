#pragma once

#include <cstdint>

#include "kernels/epilogue/output.h"
#include "kernels/weights/packed_index.h"
#include "plan/portable/geometry.h"
#include "problem.h"

namespace solgemm::internal::portable {

using WideOutput = OutputOf<int64_t>;

inline constexpr int kBandTiles = 16;  // of tokens, which meet every weight before the next start

// The matrices that a stage is filled from. A call with no gate has no kUp.
enum Source : uint8_t { kTokens, kFirst, kUp, kSources };

class BandedTiles;

struct Params {
  // The experts' parameters derive from these, and name their own.
  using Tiles = BandedTiles;
  static constexpr Epilogues kEpilogues = Epilogues::kAll;
  static constexpr bool kRouted = false;  // each tile has an expert, and gathers its tokens

  int tile_columns;
  int tile_tokens;
  uint32_t token_tiles;
  uint32_t column_tiles;
  uint32_t tiles;

  int consumers;
  int row_warps;  // consumers along a tile's rows
  int producers;  // warpgroups, which fill alternate stages

  int stages;
  int stage_bytes;
  int weights_offset;  // in a stage
  int masks_offset;    // the same

  int64_t k;
  uint32_t tile_stages;
  uint32_t split_stages;    // all of them, if K is not split
  uint32_t aligned_stages;  // a tile's first so many are whole, and copied 16 bytes at a time
  bool streams_weights;     // there is one band, so L2 need not keep them

  InputMatrix dense[kSources];
  const uint8_t* units[kSources - kFirst];  // of packed weights, from their first row on
  int64_t box_bytes;                        // from one box's units to the next one's
  int64_t expert_bytes;                     // from one matrix of a stack to the next
  PackedIndex index;
  WideOutput output;

  [[nodiscard]] int threads() const {
    return (producers * kWarpgroupThreads) + (consumers * kWarpThreads);
  }
};

Params params_of(const Problem& problem, const Plan& plan, const Geometry& geometry);

}  // namespace solgemm::internal::portable
