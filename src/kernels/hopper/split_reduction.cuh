// Split-K's exchange, for consumer warps that each hold 16 weight rows by kWidth tokens.
#pragma once

#include "kernels/epilogue/split_reduction.cuh"
#include "kernels/hopper/kernel.cuh"

namespace solgemm::internal::hopper {

template <int kWidth>
struct ExchangingConsumers {
  static constexpr int kBarrier = 0;

  __device__ static int warps() { return consumer_warps(); }

  __device__ static int width(const TiledParams& /*params*/) { return kWidth; }
};

template <typename Element, int kWidth, Epilogues kSet>
class Exchange : public PacketExchange<Element, kSet, ExchangingConsumers<kWidth>> {
 public:
  using PacketExchange<Element, kSet, ExchangingConsumers<kWidth>>::PacketExchange;

  __device__ __forceinline__ void finish(const float (&sums)[kWidth / 2], const Tile& tile) const {
    if (this->has_block(this->warp())) {
#pragma unroll
      for (int i = 0; i < kWidth / kPacketTokens; ++i) this->send(this->warp(), i, &sums[4 * i]);
    }
    this->store_own_packets(tile);
  }
};

}  // namespace solgemm::internal::hopper
