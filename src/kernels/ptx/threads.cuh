// Threads, clusters, registers and dependent launch.
#pragma once

#include <cuda_runtime.h>

#include <cstdint>

namespace solgemm::internal::ptx {

__device__ inline int lane() { return static_cast<int>(threadIdx.x % 32); }

// The shuffle tells the compiler that the warp agrees, so what follows can use uniform registers.
__device__ inline int warp() { return __shfl_sync(~0U, static_cast<int>(threadIdx.x / 32), 0); }

// True for one thread of a converged warp, and always for the same one.
__device__ inline bool elect_one() {
  uint32_t elected = 0;
  asm volatile("{ .reg .pred p; elect.sync _|p, 0xffffffff; selp.u32 %0, 1, 0, p; }"
               : "=r"(elected));
  return elected != 0;
}

__device__ inline int cluster_rank() {
  int rank = 0;
  asm("mov.u32 %0, %%cluster_ctarank;" : "=r"(rank));
  return rank;
}

__device__ inline int cluster_size() {
  int size = 0;
  asm("mov.u32 %0, %%cluster_nctarank;" : "=r"(size));
  return size;
}

__device__ inline uint32_t cluster_index() {
  uint32_t index = 0;
  asm("mov.u32 %0, %%clusterid.x;" : "=r"(index));
  return index;
}

// The same place in the shared memory of another CTA of the cluster.
__device__ inline uint32_t in_cta(uint32_t address, int rank) {
  uint32_t mapped = 0;
  asm("mapa.shared::cluster.u32 %0, %1, %2;" : "=r"(mapped) : "r"(address), "r"(rank));
  return mapped;
}

// Orders nothing by itself: it follows fence_barrier_init.
__device__ inline void cluster_arrive_relaxed() {
  asm volatile("barrier.cluster.arrive.relaxed.aligned;" ::: "memory");
}

__device__ inline void cluster_wait() {
  asm volatile("barrier.cluster.wait.aligned;" ::: "memory");
}

__device__ inline void sync_threads(int barrier_id, uint32_t threads) {
  asm volatile("bar.sync %0, %1;" ::"r"(barrier_id), "r"(threads) : "memory");
}

__device__ inline void arrive_threads(int barrier_id, uint32_t threads) {
  asm volatile("bar.arrive %0, %1;" ::"r"(barrier_id), "r"(threads) : "memory");
}

// Dependent launch. These do nothing unless the later kernel was launched to overlap the earlier,
// which takes compute capability 9.0.

__device__ inline void wait_for_previous_kernel() {
#if __CUDA_ARCH__ >= 900
  asm volatile("griddepcontrol.wait;" ::: "memory");
#endif
}

// Alone, only if the next kernel is ours and begins with its wait.
__device__ inline void let_next_kernel_start() {
#if __CUDA_ARCH__ >= 900
  asm volatile("griddepcontrol.launch_dependents;");
#endif
}

// In this order, because other kernels take it that all but the one just before them have ended.
__device__ inline void wait_then_let_next_kernel_start() {
  wait_for_previous_kernel();
  let_next_kernel_start();
}

template <int kRegisters>
__device__ void grow_registers() {
  asm volatile("setmaxnreg.inc.sync.aligned.u32 %0;" ::"n"(kRegisters));
}

template <int kRegisters>
__device__ void shrink_registers() {
  asm volatile("setmaxnreg.dec.sync.aligned.u32 %0;" ::"n"(kRegisters));
}

// Makes the compiler compute a value here, and not again or later.
__device__ inline void pin(uint32_t& value) { asm volatile("" : "+r"(value)); }
__device__ inline void pin(const uint8_t*& address) { asm volatile("" : "+l"(address)); }

// The same for two values at one point.
__device__ inline void pin(int& first, int& second) {
  asm volatile("" : "+r"(first), "+r"(second));
}

// Keeps the compiler from reading an accumulator before the wait that precedes this.
__device__ inline void pin(float& value) { asm volatile("" : "+f"(value)::"memory"); }

}  // namespace solgemm::internal::ptx
