// What a storing warp does with each tile.
#pragma once

#include <type_traits>

#include "kernels/blackwell/shares.cuh"
#include "kernels/epilogue/split_reduction.cuh"

namespace solgemm::internal::blackwell {

// Without split-K, one accumulator holds the whole tile.
template <typename Variant, typename Isa>
class Storer {
 public:
  __device__ Storer(const DenseParams& params, int warp) : share_(params, warp) {}

  __device__ static void begin() {}

  // The next chunk leaves tensor memory while this one passes through shared memory.
  __device__ void store(const Tile& tile, Accumulators<Variant, Isa>& accumulators) {
    share_.begin(tile);
    accumulators.wait_full();
    __syncwarp();
    Chunk accum = {};
    const auto start_loads = [&](int column) {
      if (column < share_.end_column()) share_.start_loads(accumulators, column, accum);
    };
    start_loads(share_.first_column());
#pragma unroll 1
    for (int column = share_.first_column(); column < share_.end_column(); column += kStep) {
      Isa::wait_for_loads();
      share_.stage(column, accum);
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

// Each split of K has an accumulator. Either the warp adds them up in turn, or its CTA has one
// split and the cluster reduces them. The bits are the same.
template <typename Variant, typename Isa>
class SplitStorer {
 public:
  __device__ SplitStorer(const DenseParams& params, int warp)
      : params_(params), share_(params, warp), reduction_(params, warp) {}

  // A cluster barrier must follow.
  __device__ void begin() const {
    if (cluster_reduces()) reduction_.begin();
  }

  __device__ void store(const Tile& tile, Accumulators<Variant, Isa>& accumulators) {
    share_.begin(tile);
    if (cluster_reduces()) {
      send_split(accumulators);
      reduction_.store_own_packets(tile);
      return;
    }
    Chunk totals[kMostChunks] = {};
    for_each_split(params_.pipeline.steps, params_.pipeline.split_steps,
                   [&](int /*steps*/) { add_next_split(accumulators, totals); });
    write(totals);
  }

 private:
  static constexpr int kStep = SwappedShare<Variant, Isa>::kChunkColumns;
  static constexpr int kMostChunks = kMaxSplitWidth / kStep / kStoringWarpgroups;

  struct Consumers {
    static constexpr int kBarrier = kReductionBarrier - kRingBarrierBytes;

    __device__ static int warps() { return kStoringWarps; }
    __device__ static int width(const DenseParams& params) { return params.schedule.tile_tokens; }
  };
  using Reduction =
      SplitReduction<typename Variant::Element, Epilogues::kAll, Consumers, DenseParams>;

  __device__ static bool cluster_reduces() { return Variant::kCtas == 1 && Reduction::is_needed(); }

  __device__ void load(const Accumulators<Variant, Isa>& accumulators, int column,
                       Chunk& accum) const {
    share_.start_loads(accumulators, column, accum);
    Isa::wait_for_loads();
  }

  __device__ void send_split(const Accumulators<Variant, Isa>& accumulators) const {
    accumulators.wait_full();
    __syncwarp();
#pragma unroll 1
    for (int column = share_.first_column(); column < share_.end_column(); column += kStep) {
      Chunk accum = {};
      load(accumulators, column, accum);
#pragma unroll
      for (int subtile = 0; subtile < kSubtiles; ++subtile) {
        const int block = share_.subtile_row(subtile) / kPacketRows;
        if (!share_.has_subtile(subtile) || !reduction_.has_block(block)) continue;
        reduction_.send(block, column / kPacketTokens, accum[subtile]);
        if (column + kPacketTokens == share_.end_column()) continue;
        reduction_.send(block, (column / kPacketTokens) + 1, accum[subtile] + (kSubtileAccum / 2));
      }
    }
    accumulators.release();
  }

  __device__ void add_next_split(Accumulators<Variant, Isa>& accumulators,
                                 Chunk (&totals)[kMostChunks]) const {
    accumulators.wait_full();
    __syncwarp();
#pragma unroll
    for (int chunk = 0; chunk < kMostChunks; ++chunk) {
      const int column = share_.first_column() + (chunk * kStep);
      if (column >= share_.end_column()) break;
      Chunk accum = {};
      load(accumulators, column, accum);
#pragma unroll
      for (int subtile = 0; subtile < kSubtiles; ++subtile)
        add_split(totals[chunk][subtile], accum[subtile]);
    }
    accumulators.release();
    accumulators.advance();
  }

  // Registers have no run-time index, and one copy of the epilogue is enough: so the chunks queue.
  __device__ void write(Chunk (&totals)[kMostChunks]) {
    constexpr int kChunkAccum = kSubtiles * kSubtileAccum;
#pragma unroll 1
    for (int column = share_.first_column(); column < share_.end_column(); column += kStep) {
      share_.stage(column, totals[0]);
      share_.write(column);
#pragma unroll
      for (int i = 0; i < (kMostChunks - 1) * kChunkAccum; ++i) {
        const int chunk = i / kChunkAccum;
        const int subtile = i / kSubtileAccum % kSubtiles;
        totals[chunk][subtile][i % kSubtileAccum] = totals[chunk + 1][subtile][i % kSubtileAccum];
      }
    }
  }

  const DenseParams& params_;
  SwappedShare<Variant, Isa> share_;
  Reduction reduction_;
};

}  // namespace solgemm::internal::blackwell
