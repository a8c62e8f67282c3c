#pragma once

#include <cstdint>

#include "kernels/epilogue/output.h"
#include "plan/portable/geometry.h"
#include "problem.h"

namespace solgemm::internal::portable {

using WideOutput = OutputOf<int64_t>;

inline constexpr int kBandTiles = 16;  // of tokens, which meet every weight before the next start

// The matrices that a stage is filled from. A call with no gate has no kUp.
enum Source : uint8_t { kTokens, kFirst, kUp, kSources };

// A packed matrix, with what a kernel would take a microsecond to work out.
struct PackedMatrix {
  const uint8_t* units;
  const uint8_t* bases;  // from the first row's on
  const uint32_t* starts;
  const packed::SpillHeader* header;
  packed::ExceptionArray own_exceptions;
  int64_t first_row;
  int64_t box_bytes;  // from one box's units to the next one's
  int64_t row_lists;
  uint32_t spans;

  static PackedMatrix of(const packed::Matrix& matrix) {
    if (matrix.data == nullptr) return {};
    const packed::Layout& layout = matrix.layout;
    return {.units = matrix.data,
            .bases = matrix.data + layout.bases() + matrix.first_row,
            .starts = matrix.words_at(layout.starts()),
            .header = matrix.header(),
            .own_exceptions = matrix.own_exceptions(),
            .first_row = matrix.first_row,
            .box_bytes = layout.unit(0, 1),
            .row_lists = ceil_div<int64_t>(layout.groups, packed::kListGroups),
            .spans = static_cast<uint32_t>(layout.spans())};
  }
};

struct Params {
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
  int ring_offset;
  int weights_offset;  // in a stage

  int64_t k;
  uint32_t tile_stages;
  uint32_t split_stages;    // all of them, if K is not split
  uint32_t aligned_stages;  // a tile's first so many are whole, and copied 16 bytes at a time
  bool streams_weights;     // there is one band, so L2 need not keep them
  int window;               // lanes that share a list of exceptions

  InputMatrix dense[kSources];
  PackedMatrix packed[kSources - kFirst];
  WideOutput output;
};

}  // namespace solgemm::internal::portable
