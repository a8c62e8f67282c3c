// The Hopper kernel: warpgroup 0 loads, and one or two more multiply and store.
#pragma once

#include <type_traits>

#include "kernels/hopper/results.cuh"
#include "kernels/hopper/transport.cuh"
#include "kernels/hopper/wgmma.cuh"
#include "kernels/tiled/descriptor.h"
#include "kernels/tiled/prefetch.cuh"

namespace solgemm::internal::hopper {

inline constexpr int kMaxThreads = (1 + kMaxMultipliers) * kWarpgroupThreads;
inline constexpr int kLoaderRegisters = 40;
inline constexpr int kMultiplierRegisters = 232;

// One warpgroup's share of every tile: 64 by kWidth. A tile's results trickle out while the next is
// multiplied: stored at once, they would stall the tensor cores of every SM at the same moment.
template <typename Element, int kWidth, bool kSwapped>
class Multiplier {
 public:
  static constexpr int kSums = kWidth / 2;
  static constexpr bool kNeedsMoreRegisters = kSums > 64;

  // `warp` counts those that multiply.
  __device__ Multiplier(const TiledParams& params, int warp)
      : params_(params), warp_(warp), ring_(params), results_(params, warp) {}

  __device__ void run() {
    ptx::wait_for_previous_kernel();
    for (TileWalk walk(params_.schedule); !walk.done(); walk.advance()) {
      const Tile tile = walk.tile();
      results_.expect(tile);
      float sums[kSums];
      multiply(sums);
      store_remaining_chunks();
      if (params_.output.swiglu) {
        results_.template take<true>(tile, sums);
      } else {
        results_.template take<false>(tile, sums);
      }
      next_chunk_ = 0;
    }
    store_remaining_chunks();
  }

 private:
  using Results =
      std::conditional_t<kSwapped, SwappedResults<Element, kWidth>, PlainResults<Element, kWidth>>;
  static constexpr uint32_t kNoStage = 0;
  // A wider MMA runs long enough to hide the other warpgroup's turn-round, and taking strict turns
  // measures faster.
  static constexpr bool kQueuesStages = kWidth <= 160;

  __device__ void multiply(float (&sums)[kSums]) {
    uint32_t unreleased = kNoStage;  // the empty barrier of a stage that MMAs may still be reading
    bool full = false;
    int step = 0;
#pragma unroll 1
    do {
      if (!full) ring_.wait_full();
      multiply_stage(sums, step, unreleased);
      unreleased = ring_.empty_barrier();
      ring_.advance();
      if (next_chunk_ * params_.steps <= step * Results::kChunks) {  // evenly along K
        results_.store_chunk(next_chunk_++);
      }
      // With the next stage here, its MMAs queue up behind these. Without, memory sets the pace,
      // and this stage should be refilled at once.
      full = kQueuesStages && ptx::warp_agrees(ring_.is_full());
      if (!full) {
        ptx::wgmma_wait<0>();
        release(unreleased);
      }
    } while (++step < params_.steps);
    ptx::wgmma_wait<0>();
    release(unreleased);
#pragma unroll
    for (float& sum : sums) ptx::pin(sum);
  }

  __device__ void multiply_stage(float (&sums)[kSums], int step, uint32_t& unreleased) const {
    constexpr int kMmaGroups = kMmaRows / kGroupRows;
    const int group_stride = params_.weight_group_stride;
    const int first_group = warp_ / kWarpgroupWarps * kMmaGroups;
    uint32_t weights = ring_.weights() + (kSwapped ? first_group * group_stride : 0);
    uint32_t tokens = ring_.tokens() + (kSwapped ? 0 : first_group * kGroupBytes);
    int box = 0;
#pragma unroll 1
    do {
      ptx::wgmma_fence();
#pragma unroll
      for (int slice = 0; slice < kBoxK / kMmaK; ++slice) {
        const uint64_t weight_operand = operand_descriptor(weights, group_stride, slice);
        const uint64_t token_operand = operand_descriptor(tokens, kGroupBytes, slice);
        ptx::wgmma<Element>(sums, kSwapped ? weight_operand : token_operand,
                            kSwapped ? token_operand : weight_operand, slice > 0 ? 1 : step | box);
      }
      ptx::wgmma_commit();
      if constexpr (kQueuesStages) {
        ptx::wgmma_wait<1>();
        release(unreleased);
      }
      weights += params_.weight_box_stride;
      tokens += params_.shared.token_box_bytes;
    } while (++box < params_.stage_boxes);
  }

  // Each multiplying warp of the cluster arrives on every CTA's empty barrier.
  __device__ void release(uint32_t& empty_barrier) const {
    if (empty_barrier != kNoStage && ptx::lane() < params_.schedule.cluster) {
      ptx::arrive_in_cta(empty_barrier, ptx::lane());
    }
    empty_barrier = kNoStage;
  }

  __device__ void store_remaining_chunks() {
#pragma unroll 1
    while (next_chunk_ < Results::kChunks) results_.store_chunk(next_chunk_++);
  }

  const TiledParams& params_;
  int warp_;
  Ring ring_;
  Results results_;
  int next_chunk_ = Results::kChunks;
};

template <typename Element, int kWidth, bool kSwapped, typename Transport = TransportOf<kSwapped>>
__global__ void __launch_bounds__(kMaxThreads, 1)
    gemm_kernel(const __grid_constant__ TiledParams params) {
  using Role = Multiplier<Element, kWidth, kSwapped>;
  const int warp = ptx::warp();
  const int multiplying_threads = static_cast<int>(blockDim.x) - kWarpgroupThreads;
  const bool loads = warp < kWarpgroupWarps;
  if (warp == 0) {
    ptx::prefetch_tensor_map(&params.weights);
    ptx::prefetch_tensor_map(&params.tokens);
    Ring::init_barriers(params, multiplying_threads / kWarpThreads * params.schedule.cluster);
    ptx::fence_barrier_init();
    __syncwarp();
  }
  // Outside the roles' branches: with no cluster this is a __syncthreads.
  ptx::cluster_arrive_relaxed();
  if (!loads) {
    prefetch_first_lines(params, static_cast<int>(threadIdx.x) - kWarpgroupThreads,
                         multiplying_threads);
    __syncwarp();
  }
  ptx::cluster_wait();
  if (loads) {
    if constexpr (Role::kNeedsMoreRegisters) ptx::shrink_registers<kLoaderRegisters>();
    if (warp < kLoadingWarps && ptx::elect_one()) Loader<Transport>(params).run(warp);
  } else {
    ptx::let_next_kernel_start();
    if constexpr (Role::kNeedsMoreRegisters) ptx::grow_registers<kMultiplierRegisters>();
    Role(params, warp - kWarpgroupWarps).run();
  }
}

}  // namespace solgemm::internal::hopper
