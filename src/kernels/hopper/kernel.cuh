// The Hopper kernel: warpgroup 0 loads, and one or two more multiply and store.
#pragma once

#include <type_traits>

#include "kernels/hopper/mma_stream.cuh"
#include "kernels/hopper/results.cuh"
#include "kernels/hopper/transport.cuh"
#include "kernels/hopper/wgmma.cuh"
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
        mmas_(params, warp / kWarpgroupWarps),
        walk_(params.schedule),
        results_(params, warp) {}

  __device__ __forceinline__ void run() {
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

  __device__ __forceinline__ void multiply(float (&sums)[kSums]) {
    const int chore_period = params_.steps / kChores;
    int chore_step = 1 + (warp_ / kWarpgroupWarps * chore_period / 2);
#pragma unroll 1
    do {
      const bool has_chore = next_chore_ < kChores;
      const int end = has_chore ? min(chore_step, params_.steps) : params_.steps;
      mmas_.multiply_until(sums, end, walk_.in_tail());
      if (has_chore) do_chore();
      chore_step += chore_period;
    } while (mmas_.step() < params_.steps);
    mmas_.finish_tile(sums);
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
  MmaStream<Element, kWidth, kSwapped> mmas_;
  TileWalk walk_;
  Results results_;
  int next_chore_ = Results::kChunks;  // the first tile has none before it
};

template <typename Element, int kWidth, bool kSwapped, typename Transport = TransportOf<kSwapped>>
__global__ void __launch_bounds__(kMaxThreads, 1)
    gemm_kernel(const __grid_constant__ TiledParams params) {
  using Role = Multiplier<Element, kWidth, kSwapped>;
  prefetch_first_lines(params.first_lines);
  const int warp = ptx::warp();
  const int multiplying_threads = static_cast<int>(blockDim.x) - kWarpgroupThreads;
  const bool loads = warp < kWarpgroupWarps;
  if (loads) {
    const int readers = multiplying_threads / kWarpThreads * params.schedule.cluster;
    prepare_loading(params, warp, kWarpgroupWarps, readers);
  }
  // Outside the roles' branches: with no cluster this is a __syncthreads.
  ptx::cluster_arrive_relaxed();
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
