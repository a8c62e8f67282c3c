// How a cluster that splits K adds up its CTAs' accumulators. Each packet of the tile has an owner,
// to whose shared memory every CTA sends its own accumulators of it. The owner adds them in the
// order of K, and stores the results.
#pragma once

#include "kernels/epilogue/fragment.cuh"
#include "kernels/pipeline/ring.cuh"
#include "kernels/schedule/split_k.cuh"

namespace solgemm::internal {

// Such a cluster has one tile, so no place is written twice, and one barrier is all it needs.
// `Consumers` has:
//   kBarrier          its place after the ring's, in bytes
//   warps()           how many there are
//   width(params)     the tile's tokens
template <typename Element, Epilogues kSet, typename Consumers, typename Params>
class SplitReduction {
 public:
  // `warp` counts the consumers'.
  __device__ SplitReduction(const Params& params, int warp) : params_(params), warp_(warp) {}

  [[nodiscard]] __device__ static bool is_needed() { return splits() > 1; }

  // By every consumer. A cluster barrier must follow.
  __device__ void begin() const {
    if (warp_ != 0 || !ptx::elect_one()) return;
    const int owned = (packets() - rank() + splits() - 1) >> splits_log2();
    ptx::init_barrier(barrier(), 1);
    ptx::arrive_expecting(barrier(), owned * splits() * kPacketBytes);
    ptx::fence_barrier_init();
  }

  // `block` counts the tile's weight rows in sixteens.
  [[nodiscard]] __device__ bool has_block(int block) const {
    return block * block_packets() < packets();
  }

  // By a warp, with a lane's four accumulators of the block's `index`th 8 tokens.
  __device__ __forceinline__ void send(int block, int index, const float* accum) const {
    const int packet = (block * block_packets()) + index;
    const int owner = packet & (splits() - 1);
    ptx::send_vector(ptx::in_cta(receive_slot(packet) + (rank() * kPacketBytes), owner),
                     ptx::in_cta(barrier(), owner), accum);
  }

  // By every consumer, once it has sent its packets.
  __device__ __forceinline__ void store_own_packets(const Tile& tile) const {
    // A CTA that owns a packet stays until all have arrived, so none goes to a CTA that has left.
    ptx::wait_barrier(barrier(), 0);
    const int stride = Consumers::warps() * splits();
#pragma unroll 1
    for (int packet = (warp_ * splits()) + rank(); packet < packets(); packet += stride) {
      add_and_store(packet, tile);
    }
  }

  // Both steps, for warps that each hold one block by all the tile's tokens.
  template <int kCount>
  __device__ __forceinline__ void finish(const float (&accum)[kCount], const Tile& tile) const {
    if (has_block(warp_)) {
#pragma unroll
      for (int i = 0; i < kCount / kLaneAccum; ++i) send(warp_, i, &accum[kLaneAccum * i]);
    }
    store_own_packets(tile);
  }

 private:
  static constexpr int kLaneAccum = kVectorBytes / sizeof(float);

  __device__ static int splits() { return static_cast<int>(gridDim.y); }
  __device__ static int splits_log2() { return __ffs(splits()) - 1; }
  __device__ static int rank() { return SchedulerOf<Params, true>::split(); }

  [[nodiscard]] __device__ int block_packets() const {
    return Consumers::width(params_) / kPacketTokens;
  }

  [[nodiscard]] __device__ int packets() const {
    const int rows = params_.schedule.tile_columns * params_.output.epilogue.rows_per_column();
    return ceil_div(rows, kPacketRows) * block_packets();
  }

  [[nodiscard]] __device__ uint32_t barrier() const {
    return ptx::shared_base() + params_.pipeline.shared.barriers + kRingBarrierBytes +
           Consumers::kBarrier;
  }

  // This lane's accumulators of the packet's first split, in its owner. The other splits follow.
  [[nodiscard]] __device__ uint32_t receive_slot(int packet) const {
    return ptx::shared_base() + params_.pipeline.shared.chunks +
           ((packet & -splits()) * kPacketBytes) + (ptx::lane() * kVectorBytes);
  }

  __device__ __forceinline__ void add_and_store(int packet, const Tile& tile) const {
    const auto& output = params_.output;
    const BySide<int> corner{packet / block_packets() * kPacketRows,
                             packet % block_packets() * kPacketTokens};
    const KnownTile found{tile};
    const SwappedFragment<KnownTile> own{{found, corner},
                                         load_row_bias<Element>(output, tile, corner.m)};
    uint4 received[kMostSplits] = {};
#pragma unroll
    for (int split = 0; split < kMostSplits; ++split) {
      if (split >= splits()) continue;
      received[split] = ptx::load_shared_vector(receive_slot(packet) + (split * kPacketBytes));
    }
    float totals[kLaneAccum] = {};
#pragma unroll
    for (const uint4& split : received) {
      add_split(totals, {__uint_as_float(split.x), __uint_as_float(split.y),
                         __uint_as_float(split.z), __uint_as_float(split.w)});
    }
    run_epilogue<Element, kSet>(output, own, totals);
    if (writes_f32<kSet>(output.epilogue)) return;
    Place<Element, typename Params::Output, SwappedFragment<KnownTile>>{output, own}
        .template store_each<Element>(totals);
  }

  const Params& params_;
  int warp_;
};

}  // namespace solgemm::internal
