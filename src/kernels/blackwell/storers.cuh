// What a storing warp does with each tile.
#pragma once

#include <type_traits>

#include "kernels/blackwell/shares.cuh"
#include "kernels/epilogue/split_reduction.cuh"

namespace solgemm::internal::blackwell {

// One accumulator holds the tile's sums.
template <typename Variant, typename Isa>
class Storer {
 public:
  __device__ Storer(const TiledParams& params, int warp) : share_(params, warp) {}

  __device__ static void begin() {}

  // The next chunk leaves tensor memory while this one passes through shared memory.
  __device__ void store(const Tile& tile, Accumulators<Variant, Isa>& accumulators) {
    share_.begin(tile);
    accumulators.wait_full();
    __syncwarp();
    Chunk sums = {};
    const auto start_loads = [&](int column) {
      if (column < share_.end_column()) share_.start_loads(accumulators, column, sums);
    };
    start_loads(share_.first_column());
#pragma unroll 1
    for (int column = share_.first_column(); column < share_.end_column(); column += kStep) {
      Isa::wait_for_loads();
      share_.stage(column, sums);
      start_loads(column + kStep);
      share_.write(column);
    }
    accumulators.release();
    accumulators.advance();
  }

 private:
  using Share =
      std::conditional_t<Variant::kIsPlain, PlainShare<Variant, Isa>, SwappedShare<Variant, Isa>>;
  static constexpr int kStep = Share::kChunkColumns;

  Share share_;
};

// Each part of K has an accumulator. Either the warp adds them up in turn, or its CTA has one part
// and the cluster exchanges them. The bits are the same.
template <typename Variant, typename Isa>
class SplitStorer {
 public:
  __device__ SplitStorer(const TiledParams& params, int warp)
      : params_(params), share_(params, warp), exchange_(params, warp) {}

  // A cluster barrier must follow.
  __device__ void begin() const {
    if (exchanges()) exchange_.begin();
  }

  __device__ void store(const Tile& tile, Accumulators<Variant, Isa>& accumulators) {
    share_.begin(tile);
    if (exchanges()) {
      send_part(accumulators);
      exchange_.store_own_packets(tile);
      return;
    }
    Chunk totals[kMostChunks] = {};
#pragma unroll 1
    for (int step = 0; step < params_.steps; step += params_.part_steps) {
      add_next_part(accumulators, totals);
    }
    write(totals);
  }

 private:
  static constexpr int kStep = SwappedShare<Variant, Isa>::kChunkColumns;
  static constexpr int kMostChunks = kMaxWidthInParts / kStep / kStoringWarpgroups;

  struct Consumers {
    static constexpr int kBarrier = kExchangeBarrier - kRingBarrierBytes;

    __device__ static int warps() { return kStoringWarps; }
    __device__ static int width(const TiledParams& params) { return params.schedule.tile_tokens; }
  };
  using OwnExchange = PacketExchange<typename Variant::Element, Epilogues::kAll, Consumers>;

  __device__ static bool exchanges() { return Variant::kCtas == 1 && OwnExchange::is_needed(); }

  __device__ void load(const Accumulators<Variant, Isa>& accumulators, int column,
                       Chunk& sums) const {
    share_.start_loads(accumulators, column, sums);
    Isa::wait_for_loads();
  }

  __device__ void send_part(const Accumulators<Variant, Isa>& accumulators) const {
    accumulators.wait_full();
    __syncwarp();
#pragma unroll 1
    for (int column = share_.first_column(); column < share_.end_column(); column += kStep) {
      Chunk sums = {};
      load(accumulators, column, sums);
#pragma unroll
      for (int patch = 0; patch < kPatches; ++patch) {
        const int block = share_.patch_row(patch) / kPacketRows;
        if (!share_.has_patch(patch) || !exchange_.has_block(block)) continue;
        exchange_.send(block, column / kPacketTokens, sums[patch]);
        if (column + kPacketTokens == share_.end_column()) continue;
        exchange_.send(block, (column / kPacketTokens) + 1, sums[patch] + (kPatchSums / 2));
      }
    }
    accumulators.release();
  }

  __device__ void add_next_part(Accumulators<Variant, Isa>& accumulators,
                                Chunk (&totals)[kMostChunks]) const {
    accumulators.wait_full();
    __syncwarp();
#pragma unroll
    for (int chunk = 0; chunk < kMostChunks; ++chunk) {
      const int column = share_.first_column() + (chunk * kStep);
      if (column >= share_.end_column()) break;
      Chunk sums = {};
      load(accumulators, column, sums);
#pragma unroll
      for (int patch = 0; patch < kPatches; ++patch) add_part(totals[chunk][patch], sums[patch]);
    }
    accumulators.release();
    accumulators.advance();
  }

  // Registers have no run-time index, and one copy of the epilogue is enough: so the chunks queue.
  __device__ void write(Chunk (&totals)[kMostChunks]) {
    constexpr int kChunkSums = kPatches * kPatchSums;
#pragma unroll 1
    for (int column = share_.first_column(); column < share_.end_column(); column += kStep) {
      share_.stage(column, totals[0]);
      share_.write(column);
#pragma unroll
      for (int i = 0; i < (kMostChunks - 1) * kChunkSums; ++i) {
        const int chunk = i / kChunkSums;
        const int patch = i / kPatchSums % kPatches;
        totals[chunk][patch][i % kPatchSums] = totals[chunk + 1][patch][i % kPatchSums];
      }
    }
  }

  const TiledParams& params_;
  SwappedShare<Variant, Isa> share_;
  OwnExchange exchange_;
};

}  // namespace solgemm::internal::blackwell
