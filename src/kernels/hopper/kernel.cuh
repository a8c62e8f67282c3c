// The Hopper kernel: warpgroup 0 loads, and one or two more multiply and store.
#pragma once

#include "kernels/hopper/tile.h"
#include "kernels/hopper/wgmma.cuh"
#include "kernels/tiled/descriptor.h"
#include "kernels/tiled/epilogue.cuh"
#include "kernels/tiled/loader.cuh"

namespace solgemm::internal::hopper {

inline constexpr int kMaxThreads = (1 + kMaxMultipliers) * kWarpgroupThreads;
inline constexpr int kLoaderRegisters = 40;
inline constexpr int kMultiplierRegisters = 232;

// One warpgroup's share of every tile: 64 weight rows by kTokens. A tile's results wait in
// registers and trickle out while the next is multiplied: stored at once, they would stall the
// tensor cores of every SM at the same moment.
template <typename Element, int kTokens>
class Multiplier {
 public:
  static constexpr int kSums = kTokens / 2;
  static constexpr bool kNeedsMoreRegisters = kSums > 72;

  // `warp` counts those that multiply.
  __device__ Multiplier(const TiledParams& params, int warp)
      : params_(params), warp_(warp), ring_(params), writer_(params, warp / kWarpgroupWarps) {}

  __device__ void run() {
    ptx::wait_for_previous_kernel();
    for (TileWalk walk(params_.schedule); !walk.done(); walk.advance()) {
      const Tile tile = walk.tile();
      const RowBias bias = load_row_bias<Element>(params_.output, tile, warp_ * kPatchRows);
      float sums[kSums];
      multiply(sums);
      store_remaining_chunks();
      if (params_.output.swiglu) {
        finish<true>(sums, bias);
      } else {
        finish<false>(sums, bias);
      }
      writer_.begin(tile);
      next_chunk_ = 0;
    }
    store_remaining_chunks();
  }

 private:
  using Writer = ChunkWriter<kMmaRows>;
  static constexpr int kChunks = ceil_div(kTokens, Writer::kTokens);
  static constexpr int kHalfPatches = kTokens / kTokenStep;

  __device__ void multiply(float (&sums)[kSums]) {
#pragma unroll 1
    for (int step = 0; step < params_.steps; ++step, ring_.advance()) {
      ring_.wait_full();
      start_stage(sums, step);
      if (next_chunk_ * params_.steps <= step * kChunks) store_chunk();  // evenly along K
      // The other warpgroup keeps the tensor cores busy, and the stage is refilled the sooner.
      ptx::wgmma_wait();
      if (ptx::lane() < params_.schedule.cluster) {
        ptx::arrive_in_cta(ring_.empty_barrier(), ptx::lane());
      }
    }
#pragma unroll
    for (float& sum : sums) ptx::pin(sum);
  }

  __device__ void start_stage(float (&sums)[kSums], int step) const {
    const int group_stride = params_.weight_group_stride;
    const int first_group = warp_ / kWarpgroupWarps * (kMmaRows / kGroupRows);
    uint32_t weights = ring_.weights() + (first_group * group_stride);
    uint32_t tokens = ring_.tokens();
    int box = 0;
#pragma unroll 1
    do {
      ptx::wgmma_fence();
#pragma unroll
      for (int slice = 0; slice < kBoxK / kMmaK; ++slice) {
        ptx::wgmma<Element>(sums, operand_descriptor(weights, group_stride, slice),
                            operand_descriptor(tokens, kGroupBytes, slice),
                            slice > 0 ? 1 : step | box);
      }
      ptx::wgmma_commit();
      weights += params_.weight_box_stride;
      tokens += kTokens * kLineBytes;
    } while (++box < params_.stage_boxes);
  }

  template <bool kSwiglu>
  __device__ void finish(const float (&sums)[kSums], const RowBias& bias) {
#pragma unroll
    for (int half = 0; half < kHalfPatches; ++half) {
      results_[half] =
          finish_sums<Element, kSwiglu>(&sums[4 * half], bias, params_.output.up_first);
    }
  }

  __device__ void store_remaining_chunks() {
#pragma unroll 1
    while (next_chunk_ < kChunks) store_chunk();
  }

  __device__ void store_chunk() {
    const uint32_t address = writer_.patch_address(warp_ % kWarpgroupWarps * kPatchRows);
    // Registers have no run-time index, so every patch has its own predicated instruction.
#pragma unroll
    for (int half = 0; half < kHalfPatches; half += 2) {
      const int token = half * kTokenStep;
      if (token / Writer::kTokens != next_chunk_) continue;
      Writer::stage(address, token % Writer::kTokens, results_[half],
                    results_[min(half + 1, kHalfPatches - 1)]);
    }
    writer_.write();
    ++next_chunk_;
  }

  const TiledParams& params_;
  int warp_;
  Ring ring_;
  Writer writer_;
  uint2 results_[kHalfPatches] = {};
  int next_chunk_ = kChunks;
};

template <typename Element, int kTokens, typename Transport = MulticastTransport>
__global__ void __launch_bounds__(kMaxThreads, 1)
    gemm_kernel(const __grid_constant__ TiledParams params) {
  using Role = Multiplier<Element, kTokens>;
  const int warp = ptx::warp();
  if (warp < kWarpgroupWarps) {
    if (warp == 0) {
      ptx::prefetch_tensor_map(&params.weights);
      ptx::prefetch_tensor_map(&params.tokens);
      // Each multiplying warp of the cluster arrives on every CTA's empty barrier.
      const int warps = static_cast<int>(blockDim.x / kWarpThreads) - kWarpgroupWarps;
      Ring::init_barriers(params, warps * params.schedule.cluster);
      ptx::fence_barrier_init();
      __syncwarp();
    }
    const Loader<Transport> loader(params);
    ptx::cluster_arrive_relaxed();
    if (warp == 0 && ptx::elect_one()) loader.load_early_weights();
    __syncwarp();
    ptx::cluster_wait();
    if constexpr (Role::kNeedsMoreRegisters) ptx::shrink_registers<kLoaderRegisters>();
    if (warp == 0 && ptx::elect_one()) loader.load_the_rest();
  } else {
    ptx::cluster_arrive_relaxed();
    long long c0 = clock64(), t0; asm volatile("mov.u64 %0, %%globaltimer;" : "=l"(t0)); // LAB
    if (params.lab & 384) { const int t = threadIdx.x - 128, col = TileWalk(params.schedule).tile().column; // LAB
      const int sh = params.lab_shift; // LAB
      const char* w = params.lab_weights + (col + (t >> sh)) * params.lab_stride + ((t & ((1 << sh) - 1)) << 7); // LAB
      if ((t >> sh) < params.schedule.tile_columns && col + (t >> sh) < params.output.columns) { // LAB
      if (params.lab & 128) asm volatile("prefetch.global.L2 [%0];" ::"l"(w)); // LAB
      else asm volatile("{.reg .b32 x; ld.relaxed.gpu.global.L2::cache_hint.L2::128B.b32 x, [%0], %1;}" ::"l"(w), "l"(ptx::evict_first_policy())); } } // LAB
    ptx::cluster_wait();
    ptx::let_next_kernel_start();
    if constexpr (Role::kNeedsMoreRegisters) ptx::grow_registers<kMultiplierRegisters>();
    Role(params, warp - kWarpgroupWarps).run();
    if (params.lab_out && threadIdx.x == 128) { long long t1; asm volatile("mov.u64 %0, %%globaltimer;" : "=l"(t1)); params.lab_out[3*blockIdx.x] = clock64() - c0; params.lab_out[3*blockIdx.x+1] = t0; params.lab_out[3*blockIdx.x+2] = t1; } // LAB
  }
}

}  // namespace solgemm::internal::hopper
