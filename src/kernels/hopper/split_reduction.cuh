// Split-K's reduction, for consumer warps that each hold 16 weight rows by kWidth tokens.
#pragma once

#include "kernels/epilogue/split_reduction.cuh"
#include "kernels/hopper/kernel.cuh"

namespace solgemm::internal::hopper {

template <int kWidth>
struct ReducingWarps {
  static constexpr int kBarrier = 0;

  __device__ static int warps() { return consumer_warps(); }

  __device__ static int width(const auto& /*params*/) { return kWidth; }
};

template <typename Element, int kWidth, Epilogues kSet, typename Params>
class WarpReduction : public SplitReduction<Element, kSet, ReducingWarps<kWidth>, Params> {
 public:
  using SplitReduction<Element, kSet, ReducingWarps<kWidth>, Params>::SplitReduction;

  __device__ __forceinline__ void finish(const float (&accum)[kWidth / 2], const Tile& tile) const {
    if (this->has_block(this->warp())) {
#pragma unroll
      for (int i = 0; i < kWidth / kPacketTokens; ++i) this->send(this->warp(), i, &accum[4 * i]);
    }
    this->store_own_packets(tile);
  }
};

}  // namespace solgemm::internal::hopper
