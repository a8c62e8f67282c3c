// A warp's accumulators as the tensor cores leave them: 16 of the MMA's M side by some of its N
// side. Lane l has m = l / 4 and l / 4 + 8, and n = 2 * (l % 4) and the next of every 8. Each form
// is a `Accum` of place.cuh, and `Source` finds its tile.
#pragma once

#include "kernels/epilogue/place.cuh"
#include "kernels/ptx/threads.cuh"
#include "plan/geometry.h"

namespace solgemm::internal {

inline constexpr int kWarpRows = 16;

// A source that has its tile at hand.
struct KnownTile {
  Tile found;

  [[nodiscard]] __device__ Tile tile() const { return found; }
};

template <typename TileForm, typename Source>
struct Fragment {
  static constexpr int kRun = TileForm::kAccumPerGroup;

  const Source& source;
  BySide<int> corner;  // within the tile

  [[nodiscard]] __device__ Tile tile() const { return source.tile(); }

  [[nodiscard]] __device__ Cell first_cell() const {
    return cell_at(corner.m + (ptx::lane() / 4), corner.n + (ptx::lane() % 4 * 2));
  }

  __device__ static constexpr Cell step_to(int i) {
    return cell_at(i / 2 % 2 * 8, (i / 4 * 8) + (i % 2));
  }

  __device__ static constexpr Cell cell_at(int m, int n) {
    const ByOperand<int> place = TileForm::operands(m, n);
    return {place.weights, place.tokens};
  }
};

// The bias of a lane's two weight rows in a swapped tile, loaded ahead of its use.
struct RowBias {
  float first = 0;
  float second = 0;
};

// `row` is the warp's first weight row within the tile.
template <typename Element, typename Output>
__device__ RowBias load_row_bias(const Output& output, const Tile& tile, int row) {
  if (output.epilogue.bias == nullptr) return {};
  const uint32_t own_row = row + (ptx::lane() / 4);
  return {bias_of_row<Element>(output, tile, own_row),
          bias_of_row<Element>(output, tile, own_row + kGroupRows)};
}

template <typename Source>
struct SwappedFragment : Fragment<SwappedForm, Source> {
  RowBias bias;

  template <int kCount>
  __device__ __forceinline__ void add_bias(float (&accum)[kCount]) const {
#pragma unroll
    for (int i = 0; i < kCount; ++i) {
      accum[i] = __fadd_rn(accum[i], i % 4 < 2 ? bias.first : bias.second);
    }
  }
};

template <typename Element, typename Source, typename Output>
struct PlainFragment : Fragment<PlainForm, Source> {
  const Output& output;

  // A lane has two weight rows of every 8, so the warp loads each bias once and passes it round.
  template <int kCount>
  __device__ __forceinline__ void add_bias(float (&accum)[kCount]) const {
    if (output.epilogue.bias == nullptr) {
#pragma unroll
      for (float& value : accum) value = __fadd_rn(value, 0.0F);
      return;
    }
    constexpr int kRows = 2 * kCount;
    const Tile tile = this->tile();
    float biases[ceil_div(kRows, kWarpThreads)];
#pragma unroll
    for (int row = 0; row < kRows; row += kWarpThreads) {
      biases[row / kWarpThreads] =
          bias_of_row<Element>(output, tile, this->corner.n + row + ptx::lane());
    }
#pragma unroll
    for (int row = 0; row < kRows; row += kGroupRows) {
#pragma unroll
      for (int i = 0; i < 2; ++i) {
        const float bias = __shfl_sync(~0U, biases[row / kWarpThreads],
                                       (row % kWarpThreads) + (ptx::lane() % 4 * 2) + i);
        accum[(row / 2) + i] = __fadd_rn(accum[(row / 2) + i], bias);
        accum[(row / 2) + i + 2] = __fadd_rn(accum[(row / 2) + i + 2], bias);
      }
    }
  }
};

// A fragment of a whole tile's width, whose writer can then store its preactivations.
template <typename Element, typename Base, typename Writer>
struct WrittenFragment : Base {
  Writer& writer;

  template <int kCount>
  __device__ __forceinline__ void store_preactivations(const float (&accum)[kCount]) const {
    writer.template write_preactivations<Element>(this->tile(), this->corner.m, accum);
  }
};

}  // namespace solgemm::internal
