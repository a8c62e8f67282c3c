// The instructions that only Blackwell has. The kernel takes them as a template argument, so that
// the tests can put a model in their place.
#pragma once

#include <cstdint>

// CUDA 13.0 offers its wrappers to sm_100a alone, though sm_103a has the same instructions.
#if defined(__CUDA_ARCH_FEAT_SM103_ALL) && !defined(__CUDA_ARCH_FEAT_SM100_ALL)
#define __CUDA_ARCH_FEAT_SM100_ALL 1  // NOLINT(bugprone-reserved-identifier)
#include <cuda/ptx>
#undef __CUDA_ARCH_FEAT_SM100_ALL
#else
#include <cuda/ptx>
#endif

#include "kernels/ptx/tma.cuh"

namespace solgemm::internal::ptx {

// All such instructions of a kernel must name the same group: one CTA, or a pair.
template <int kGroup>
struct Tcgen05 {
  static constexpr int kCtas = kGroup;

  // Tensor memory. By one whole warp: in a pair, the same warp of both CTAs.

  // Blocks until the columns are free, then writes their address to `slot` in shared memory.
  __device__ static void allocate(uint32_t slot, uint32_t columns) {
    cuda::ptx::tcgen05_alloc(Group{}, in_shared<uint32_t>(slot), columns);
  }

  __device__ static void stop_allocating() { cuda::ptx::tcgen05_relinquish_alloc_permit(Group{}); }

  __device__ static void deallocate(uint32_t address, uint32_t columns) {
    cuda::ptx::tcgen05_dealloc(Group{}, address, columns);
  }

  // Multiplying. By one thread: in a pair, of the even CTA.

  // accumulators = (accumulate ? accumulators : 0) + rows * columns transposed, over 16 elements of
  // K.
  __device__ static void multiply(uint32_t accum, uint64_t rows, uint64_t columns,
                                  uint32_t instruction, bool accumulate) {
    // The wrapper's overloads differ between releases of CUDA 13.
    asm volatile(
        "{ .reg .pred p; setp.ne.b32 p, %4, 0;"
        " tcgen05.mma.cta_group::%5.kind::f16 [%0], %1, %2, %3, p; }" ::"r"(accum),
        "l"(rows), "l"(columns), "r"(instruction), "r"(uint32_t{accumulate}), "n"(kGroup)
        : "memory");
  }

  // Arrives on this barrier in every CTA of the group, once the thread's MMAs so far are done.
  __device__ static void commit(uint32_t barrier) {
    if constexpr (kGroup == 1) {
      cuda::ptx::tcgen05_commit(Group{}, in_shared<uint64_t>(barrier));
    } else {
      constexpr uint16_t kBothCtas = 0b11;
      cuda::ptx::tcgen05_commit_multicast(Group{}, in_shared<uint64_t>(barrier), kBothCtas);
    }
  }

  // Reading. By a whole warp, from its own quarter of the lanes.

  // 16 lanes by 16 columns, spread over the warp as a subtile of the epilogue.
  __device__ static void start_load(uint32_t address, float (&accum)[8]) {
    cuda::ptx::tcgen05_ld_16x256b(reinterpret_cast<uint32_t (&)[8]>(accum), address);
  }

  __device__ static void wait_for_loads() { cuda::ptx::tcgen05_wait_ld(); }

  // A barrier orders the instructions above only between these two fences.

  __device__ static void fence_before_sync() { cuda::ptx::tcgen05_fence_before_thread_sync(); }
  __device__ static void fence_after_sync() { cuda::ptx::tcgen05_fence_after_thread_sync(); }

  // As tma_load_2d and tma_load_5d, but the barrier may be in the other CTA of the pair. The
  // wrappers have no cache hint.

  __device__ static void pair_load_2d(const TmaCopy& copy, int column, int row) {
    asm volatile(
        "cp.async.bulk.tensor.2d.cta_group::2.shared::cluster.global.mbarrier::complete_tx::bytes"
        ".L2::cache_hint [%0], [%1, {%4, %5}], [%2], %3;" ::"r"(copy.destination),
        "l"(copy.map), "r"(copy.barrier), "l"(copy.policy), "r"(column), "r"(row)
        : "memory");
  }

  __device__ static void pair_load_5d(const TmaCopy& copy, int4 corner) {
    asm volatile(
        "cp.async.bulk.tensor.5d.cta_group::2.shared::cluster.global.mbarrier::complete_tx::bytes"
        ".L2::cache_hint [%0], [%1, {%4, 0, %5, %6, %7}], [%2], %3;" ::"r"(copy.destination),
        "l"(copy.map), "r"(copy.barrier), "l"(copy.policy), "r"(corner.x), "r"(corner.y),
        "r"(corner.z), "r"(corner.w)
        : "memory");
  }

 private:
  using Group = cuda::ptx::cta_group_t<kGroup == 1 ? cuda::ptx::dot_cta_group::cta_group_1
                                                   : cuda::ptx::dot_cta_group::cta_group_2>;

  template <typename Word>
  __device__ static Word* in_shared(uint32_t address) {
    return static_cast<Word*>(__cvta_shared_to_generic(address));
  }
};

}  // namespace solgemm::internal::ptx
