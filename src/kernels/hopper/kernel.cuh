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

// One warpgroup's share of every tile: 64 by kWidth. Between two tiles it only rounds the sums. The
// rest are chores, spread along K: storing each chunk of the tile before, and then finding this
// tile's place in C. The warpgroups do theirs in turn, so that one always feeds the tensor cores.
template <typename Element, int kWidth, bool kSwapped>
class Multiplier {
 public:
  static constexpr int kSums = kWidth / 2;
  static constexpr bool kNeedsMoreRegisters = kSums > 64;

  // `warp` counts those that multiply.
  __device__ Multiplier(const TiledParams& params, int warp)
      : params_(params),
        warp_(warp),
        ring_(params),
        walk_(params.schedule),
        results_(params, warp) {}

  __device__ void run() {
    ptx::wait_for_previous_kernel();
    for (; !walk_.done(); walk_.advance()) {
      float sums[kSums];
      multiply(sums);
#pragma unroll 1
      while (next_chore_ < kChores) do_chore();
      if (params_.output.swiglu) {
        results_.template take<true>(sums);
      } else {
        results_.template take<false>(sums);
      }
      next_chore_ = 0;
    }
    // Nothing hides the last tile's stores, so they are spared the loop's predicates.
#pragma unroll
    for (int chunk = 0; chunk < Results::kChunks; ++chunk) results_.store_chunk(chunk);
  }

 private:
  using Results =
      std::conditional_t<kSwapped, SwappedResults<Element, kWidth>, PlainResults<Element, kWidth>>;
  static constexpr int kChores = Results::kChunks + 1;
  static constexpr uint32_t kNoStage = 0;
  static constexpr int kFirstVoteBarrier = 1 + kMaxMultipliers;  // past those of ChunkWriter

  __device__ void multiply(float (&sums)[kSums]) {
    uint32_t unreleased = kNoStage;  // the empty barrier of a stage that MMAs may still be reading
    bool full = false;
    const int chore_period = params_.steps / kChores;
    int chore_step = warp_ / kWarpgroupWarps * chore_period / 2;
    int step = 0;
#pragma unroll 1
    do {
      if (!full) ring_.wait_full();
      multiply_stage(sums, step, unreleased);
      unreleased = ring_.empty_barrier();
      ring_.advance();
      if (step >= chore_step && next_chore_ < kChores) {
        do_chore();
        chore_step += chore_period;
      }
      // With the next stage here, its MMAs queue up behind these. Without, memory sets the pace,
      // and this stage should be refilled at once. All four warps must take the same wgmma_wait.
      full = ptx::warpgroup_agrees(kFirstVoteBarrier + (warp_ / kWarpgroupWarps), ring_.is_full());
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
      ptx::wgmma_wait<1>();
      release(unreleased);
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

  __device__ void do_chore() {
    if (next_chore_ < Results::kChunks) {
      results_.store_chunk(next_chore_);
    } else {
      results_.expect(walk_.tile());
    }
    ++next_chore_;
  }

  const TiledParams& params_;
  int warp_;
  Ring ring_;
  TileWalk walk_;
  Results results_;
  int next_chore_ = Results::kChunks;  // the first tile has none before it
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
