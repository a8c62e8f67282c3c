// What apply_epilogue needs to know of a tile's accumulators, for every GPU kernel. In a gated
// tile, 8 gate rows alternate with 8 up rows, which brings both halves of a result to one thread.
#pragma once

#include <cstdint>

#include "kernels/epilogue/output.h"
#include "kernels/ptx/numbers.cuh"
#include "kernels/schedule/tile.h"

namespace solgemm::internal {

// Of a gated tile's weight row: its column within the tile, and whether it is the later of a pair.
__device__ constexpr int gated_column(uint32_t row) { return (row / 16 * 8) + (row % 8); }
__device__ constexpr bool is_second(uint32_t row) { return row / 8 % 2 == 1; }

// A weight row of a tile.
template <typename Output>
struct WeightRow {
  using Index = Output::Index;

  Index column;  // of C
  bool inside;   // both the tile and C
  bool second;   // of a gated pair, in the tile's order
  bool up;

  __device__ WeightRow(const Output& output, const TileOf<Index>& tile, uint32_t row) {
    const bool gated = output.epilogue.gated();
    const int in_tile = gated ? gated_column(row) : static_cast<int>(row);
    column = tile.column + in_tile;
    inside = in_tile < tile.columns && column < output.columns;
    second = gated && is_second(row);
    up = gated && second != output.up_first;
  }

  // Among all weight rows, the gate's first.
  [[nodiscard]] __device__ int64_t index(const Output& output) const {
    return int64_t{column} + (up ? output.columns : 0);
  }
};

// Zero where there is none. Never -0, so that adding it gives a zero the same sign however far a
// plan has padded K.
template <typename Element, typename Output>
__device__ float bias_of_row(const Output& output, const TileOf<typename Output::Index>& tile,
                             uint32_t row) {
  const WeightRow<Output> own(output, tile, row);
  if (output.epilogue.bias == nullptr || !own.inside) return 0;
  const auto* bias = static_cast<const Element*>(output.epilogue.bias);
  return __fadd_rn(to_float(bias[own.index(output)]), 0.0F);
}

// A weight row and a token of a tile.
struct Cell {
  int row;
  int token;
};

// `Accum` says of one thread's accumulators:
//   kRun           as for apply_epilogue
//   tile()         their tile, asked for only by the stores here, which most calls skip
//   first_cell()   where the first lies in it, among the first 8 of 16 rows
//   step_to(i)     how far on accumulator i lies
//   add_bias(accum)
//   store_preactivations(accum), if it has a faster way than the one here
// These stores go straight from the registers, and nothing hides them.
template <typename Element, typename Output, typename Accum>
struct Place {
  using Index = Output::Index;
  static constexpr int kRun = Accum::kRun;

  const Output& output;
  const Accum& own;

  [[nodiscard]] __device__ bool up_first() const { return output.up_first; }

  template <int kCount>
  __device__ __forceinline__ void add_bias(float (&accum)[kCount]) const {
    own.add_bias(accum);
  }

  template <int kCount>
  __device__ __forceinline__ void store_preactivations(const float (&accum)[kCount]) const {
    if constexpr (requires(const Accum& faster) { faster.store_preactivations(accum); }) {
      own.store_preactivations(accum);
    } else {
      store_each_preactivation(accum);
    }
  }

  template <int kCount>
  __device__ __forceinline__ void store_each_preactivation(const float (&accum)[kCount]) const {
    const Epilogue& epilogue = output.epilogue;
    const int64_t stride = epilogue.preactivation_stride;
    const Window inside = window();
    auto* gate = reinterpret_cast<Element*>(epilogue.gate_preactivations);
    auto* up = reinterpret_cast<Element*>(epilogue.up_preactivations);
    Element* const first = output.up_first ? up : gate;
    Element* const second = output.up_first ? gate : up;
#pragma unroll
    for (int i = 0; i < kCount; ++i) {
      const Cell step = Accum::step_to(i);
      const int column = gated_column(step.row);
      // A cursor for each store: two that lasted would make the widest portable variant spill.
      const auto own_place = output.row_map.at(is_second(step.row) ? second : first, stride,
                                               inside.token + step.token, inside.column + column);
      store_if(inside.has(step.token, column), own_place.address(0, stride), accum[i]);
    }
  }

  template <int kCount>
  __device__ __forceinline__ void store_f32(const float (&results)[kCount]) const {
    store_each<float>(results);
  }

  template <typename Result, int kCount>
  __device__ __forceinline__ void store_each(const float (&results)[kCount]) const {
    const bool gated = output.epilogue.gated();
    const Window inside = window();
    const auto first = output.row_map.at(static_cast<Result*>(output.data), output.stride,
                                         inside.token, inside.column);
#pragma unroll
    for (int i = 0; i < kCount; ++i) {
      const Cell step = Accum::step_to(i);
      const int if_gated = is_second(step.row) ? INT32_MAX : gated_column(step.row);
      const int column = gated ? if_gated : step.row;
      store_if(inside.has(step.token, column), first.address(step.token, output.stride) + column,
               results[i]);
    }
  }

 private:
  // The part of a matrix from the first accumulator's place to the edge of the tile or of C.
  struct Window {
    Index token;
    Index column;
    int tokens;
    int columns;

    [[nodiscard]] __device__ bool has(int down, int across) const {
      return (static_cast<int>(down < tokens) & static_cast<int>(across < columns)) != 0;
    }
  };

  [[nodiscard]] __device__ Window window() const {
    const TileOf<Index> tile = own.tile();
    const Cell cell = own.first_cell();
    const int column = output.epilogue.gated() ? gated_column(cell.row) : cell.row;
    return {tile.token + cell.token, tile.column + column,
            static_cast<int>(min(output.rows - tile.token, Index{tile.tokens})) - cell.token,
            static_cast<int>(min(output.columns - tile.column, Index{tile.columns})) - column};
  }
};

template <typename Element, Epilogues kSet = Epilogues::kAll, typename Output, typename Accum,
          int kCount>
__device__ __forceinline__ void run_epilogue(const Output& output, const Accum& own,
                                             float (&accum)[kCount]) {
  apply_epilogue<kSet>(output.epilogue, Place<Element, Output, Accum>{output, own}, accum);
}

}  // namespace solgemm::internal
