#pragma once

#include <algorithm>
#include <bit>
#include <cstdint>

#include "kernels/epilogue/place.cuh"
#include "kernels/portable/ring.cuh"
#include "kernels/portable/schedule.cuh"
#include "kernels/schedule/split_k.cuh"

namespace solgemm::internal::portable {

// A warp's accumulators of a few groups of tokens, on their way to C: four for each 16 rows of each
// group.
template <typename Element, Epilogues kSet, int kStrips, int kGroups>
struct Piece {
  static constexpr int kRun = 2;
  static constexpr int kAccumCount = 4 * kStrips * kGroups;

  const WideOutput& output;
  WideTile own_tile;
  Cell corner;

  __device__ static constexpr int first_sum(int strip, int group) {
    return 4 * ((group * kStrips) + strip);
  }

  [[nodiscard]] __device__ WideTile tile() const { return own_tile; }

  [[nodiscard]] __device__ Cell first_cell() const {
    return {corner.row + (lane() / 4), corner.token + (lane() % 4 * 2)};
  }

  __device__ static constexpr Cell step_to(int i) {
    return {i / 2 % (2 * kStrips) * kGroup, (i / (4 * kStrips) * kGroup) + (i % 2)};
  }

  __device__ __forceinline__ void add_bias(float (&accum)[kAccumCount]) const {
    float biases[2 * kStrips] = {};
    if (output.epilogue.bias != nullptr) {
#pragma unroll
      for (int i = 0; i < 2 * kStrips; ++i) {
        biases[i] = bias_of_row<Element>(output, own_tile, first_cell().row + (i * kGroup));
      }
    }
#pragma unroll
    for (int i = 0; i < kAccumCount; ++i)
      accum[i] = __fadd_rn(accum[i], biases[step_to(i).row / kGroup]);
  }

  __device__ __forceinline__ void store(float (&accum)[kAccumCount]) const {
    run_epilogue<Element, kSet>(output, *this, accum);
    if (!writes_f32<kSet>(output.epilogue)) store_rounded(accum);
  }

 private:
  // From a lane's four of the MMA to four neighbouring results of one token.
  __device__ static uint2 along_columns(const float* four) {
    const bool odd = lane() % 2 == 1;
    const uint32_t lower = ptx::transposed(round_pair<Element>(four[0], four[1]));
    const uint32_t upper = ptx::transposed(round_pair<Element>(four[2], four[3]));
    const uint32_t other = __shfl_xor_sync(~0U, odd ? lower : upper, 1);
    return odd ? uint2{other, upper} : uint2{lower, other};
  }

  __device__ __forceinline__ void store_rounded(const float (&results)[kAccumCount]) const {
    uint2 fours[kAccumCount / 4];
#pragma unroll
    for (int i = 0; i < kAccumCount / 4; ++i) fours[i] = along_columns(&results[4 * i]);

    const bool gated = output.epilogue.gated();
    const int64_t token = own_tile.token + corner.token + (lane() / 4);
    const int64_t column = WeightRow<WideOutput>(output, own_tile, corner.row).column +
                           (lane() % 2 * kGroup) + (lane() / 2 % 2 * 4);
    if (gated && lane() % 2 == 1) return;
    const auto tokens = static_cast<int>(min(output.rows - token, int64_t{kGroups * kGroup}));
    const auto columns =
        static_cast<int>(min(output.columns - column, int64_t{kStrips * kFragment}));
    const auto first =  // NOLINTNEXTLINE(readability-static-accessed-through-instance): a policy
        output.row_map.at(static_cast<uint16_t*>(output.data), output.stride, token, column);
    // Calls store(target, four) for the fours whose element `element` is in C.
    const auto for_each_four = [&](int element, const auto& store) {
#pragma unroll
      for (int i = 0; i < kAccumCount / 4; ++i) {
        const int down = i / kStrips * kGroup;
        const int across = (i % kStrips * (gated ? kGroup : kFragment)) + element;
        if (down < tokens && across < columns)
          store(first.address(down, output.stride) + across, fours[i]);
      }
    };
    if (output.alignment >= sizeof(uint2) && columns % 4 == 0) {
      for_each_four(0,
                    [](uint16_t* target, uint2 four) { *reinterpret_cast<uint2*>(target) = four; });
      return;
    }
#pragma unroll 1
    for (int i = 0; i < 4; ++i) {
      for_each_four(i, [i](uint16_t* target, uint2 four) {
        *target = __byte_perm(four.x, four.y, 0x10 + (0x22 * i));
      });
    }
  }
};

// All of a warp's accumulators, in pieces of at most 32 a thread.
template <typename Element, Epilogues kSet, int kStrips, int kGroups>
class Accum {
 public:
  __device__ float* four(int strip, int group) {
    return &pieces_[group / kPieceGroups][OwnPiece::first_sum(strip, group % kPieceGroups)];
  }

  // Leaves the other at zero.
  __device__ __forceinline__ void take_split(Accum& split) {
#pragma unroll
    for (int piece = 0; piece < kPieces; ++piece) add_split(pieces_[piece], split.pieces_[piece]);
    split = {};
  }

  // One piece's code serves them all, since the last tile runs it cold: the accumulators move up to
  // it.
  __device__ __forceinline__ void store(WideOutput output, const WideTile& tile, Cell corner) {
    output.up_first = false;  // as it is already; knowing so spares the compiler registers
#pragma unroll 1
    for (int piece = 0; piece < kPieces; ++piece, corner.token += kPieceGroups * kGroup) {
      // Or the compiler would keep what the pieces share, in registers that are not there.
      ptx::pin(corner.row, corner.token);
      OwnPiece{output, tile, corner}.store(pieces_[0]);
      __syncwarp();
#pragma unroll
      for (int i = 0; i < (kPieces - 1) * kAccumCount; ++i) {
        pieces_[i / kAccumCount][i % kAccumCount] = pieces_[(i / kAccumCount) + 1][i % kAccumCount];
      }
    }
  }

 private:
  static constexpr int kPieceGroups = std::min<int>(kGroups, std::bit_floor(8U / kStrips));
  static constexpr int kPieces = kGroups / kPieceGroups;
  using OwnPiece = Piece<Element, kSet, kStrips, kPieceGroups>;
  static constexpr int kAccumCount = OwnPiece::kAccumCount;

  float pieces_[kPieces][kAccumCount] = {};
};

}  // namespace solgemm::internal::portable
