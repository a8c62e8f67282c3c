// What apply_epilogue needs to know of a tile's sums, for every GPU kernel. In a gated tile, 8 gate
// rows alternate with 8 up rows, which brings both halves of a result to one thread.
#pragma once

#include <cstdint>

#include "kernels/epilogue/output.h"
#include "kernels/ptx/numbers.cuh"

namespace solgemm::internal {

// A tile's corner in C, and how far it reaches. It may reach outside C.
template <typename Index>
struct TileOf {
  Index column;
  Index token;
  int columns;
  int tokens;
};

// Of a gated tile's weight row: its column within the tile, and whether it is the later of a pair.
__device__ constexpr int gated_column(uint32_t row) { return (row / 16 * 8) + (row % 8); }
__device__ constexpr bool is_second(uint32_t row) { return row / 8 % 2 == 1; }

// A weight row of a tile.
template <typename Index>
struct WeightRow {
  Index column;  // of C
  bool inside;   // both the tile and C
  bool second;   // of a gated pair, in the tile's order
  bool up;

  __device__ WeightRow(const OutputOf<Index>& output, const TileOf<Index>& tile, uint32_t row) {
    const bool gated = output.epilogue.gated();
    const int in_tile = gated ? gated_column(row) : static_cast<int>(row);
    column = tile.column + in_tile;
    inside = in_tile < tile.columns && column < output.columns;
    second = gated && is_second(row);
    up = gated && second != output.up_first;
  }

  // Among all weight rows, the gate's first.
  [[nodiscard]] __device__ int64_t index(const OutputOf<Index>& output) const {
    return int64_t{column} + (up ? output.columns : 0);
  }
};

// Zero where there is none. Never -0, so that adding it gives a zero the same sign however far a
// plan has padded K.
template <typename Element, typename Index>
__device__ float bias_of_row(const OutputOf<Index>& output, const TileOf<Index>& tile,
                             uint32_t row) {
  const WeightRow<Index> own(output, tile, row);
  if (output.epilogue.bias == nullptr || !own.inside) return 0;
  const auto* bias = static_cast<const Element*>(output.epilogue.bias);
  return __fadd_rn(to_float(bias[own.index(output)]), 0.0F);
}

// A weight row and a token of a tile.
struct Cell {
  int row;
  int token;
};

// `Sums` says of one thread's sums:
//   kRun           as for apply_epilogue
//   tile()         their tile, asked for only by the stores here, which most calls skip
//   first_cell()   where the first lies in it, among the first 8 of 16 rows
//   step_to(i)     how far on sum i lies
//   add_bias(sums)
//   store_preactivations(sums), if it has a faster way than the one here
// These stores go straight from the registers, and nothing hides them.
template <typename Element, typename Index, typename Sums>
struct Place {
  static constexpr int kRun = Sums::kRun;

  const OutputOf<Index>& output;
  const Sums& own;

  [[nodiscard]] __device__ bool up_first() const { return output.up_first; }

  template <int kCount>
  __device__ __forceinline__ void add_bias(float (&sums)[kCount]) const {
    own.add_bias(sums);
  }

  template <int kCount>
  __device__ __forceinline__ void store_preactivations(const float (&sums)[kCount]) const {
    if constexpr (requires(const Sums& faster) { faster.store_preactivations(sums); }) {
      own.store_preactivations(sums);
    } else {
      store_each_preactivation(sums);
    }
  }

  template <int kCount>
  __device__ __forceinline__ void store_each_preactivation(const float (&sums)[kCount]) const {
    const Epilogue& epilogue = output.epilogue;
    const int64_t stride = epilogue.sums_stride;
    const Window own_part = window(stride);
    auto* gate = reinterpret_cast<Element*>(epilogue.gate_sums) + own_part.start;
    auto* up = reinterpret_cast<Element*>(epilogue.up_sums) + own_part.start;
    Element* const first = output.up_first ? up : gate;
    Element* const second = output.up_first ? gate : up;
#pragma unroll
    for (int i = 0; i < kCount; ++i) {
      const Cell step = Sums::step_to(i);
      const int column = gated_column(step.row);
      store_if(own_part.has(step.token, column),
               (is_second(step.row) ? second : first) + (step.token * stride) + column, sums[i]);
    }
  }

  template <int kCount>
  __device__ __forceinline__ void store_f32(const float (&results)[kCount]) const {
    store_each<float>(results);
  }

  template <typename Result, int kCount>
  __device__ __forceinline__ void store_each(const float (&results)[kCount]) const {
    const bool gated = output.epilogue.gated();
    const Window own_part = window(output.stride);
    Result* const first = static_cast<Result*>(output.data) + own_part.start;
#pragma unroll
    for (int i = 0; i < kCount; ++i) {
      const Cell step = Sums::step_to(i);
      const int if_gated = is_second(step.row) ? INT32_MAX : gated_column(step.row);
      const int column = gated ? if_gated : step.row;
      store_if(own_part.has(step.token, column), first + (step.token * output.stride) + column,
               results[i]);
    }
  }

 private:
  // The part of a matrix from the first sum's place to the edge of the tile or of C.
  struct Window {
    int64_t start;
    int tokens;
    int columns;

    [[nodiscard]] __device__ bool has(int token, int column) const {
      return (static_cast<int>(token < tokens) & static_cast<int>(column < columns)) != 0;
    }
  };

  [[nodiscard]] __device__ Window window(int64_t stride) const {
    const TileOf<Index> tile = own.tile();
    const Cell cell = own.first_cell();
    const int column = output.epilogue.gated() ? gated_column(cell.row) : cell.row;
    return {((tile.token + cell.token) * stride) + tile.column + column,
            static_cast<int>(min(output.rows - tile.token, Index{tile.tokens})) - cell.token,
            static_cast<int>(min(output.columns - tile.column, Index{tile.columns})) - column};
  }
};

// The one step of split-K's arithmetic. Totals start at +0, so an empty part changes no bit.
template <int kCount>
__device__ __forceinline__ void add_part(float (&totals)[kCount], const float (&sums)[kCount]) {
#pragma unroll
  for (int i = 0; i < kCount; ++i) totals[i] = __fadd_rn(totals[i], sums[i]);
}

template <typename Element, Epilogues kSet = Epilogues::kAll, typename Index, typename Sums,
          int kCount>
__device__ __forceinline__ void finish_sums(const OutputOf<Index>& output, const Sums& own,
                                            float (&sums)[kCount]) {
  apply_epilogue<kSet>(output.epilogue, Place<Element, Index, Sums>{output, own}, sums);
}

}  // namespace solgemm::internal
