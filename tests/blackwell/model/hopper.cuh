// The real instructions that the model is built from, besides the kernel's own.
#pragma once

#include <cstdint>

#include "kernels/ptx/barriers.cuh"
#include "kernels/ptx/mma.cuh"

namespace solgemm::test::model::hopper {

inline constexpr int kPolls = 1 << 20;  // that take some tenths of a second
inline constexpr int kPauseNs = 100;    // after each

// A name of its own, since the emulator's ptx::phase_is_over may wait.
__device__ inline bool test_barrier(uint32_t barrier, uint32_t parity) {
  return internal::ptx::phase_is_over(barrier, parity);
}

// As a copy does that lands. The barrier may be in any CTA of the cluster.
__device__ inline void complete_bytes(uint32_t barrier, uint32_t bytes) {
  asm volatile("mbarrier.complete_tx.relaxed.cluster.shared::cluster.b64 [%0], %1;" ::"r"(barrier),
               "r"(bytes)
               : "memory");
}

__device__ inline uint32_t load_from_cluster(uint32_t address) {
  uint32_t word = 0;
  asm volatile("ld.shared::cluster.b32 %0, [%1];" : "=r"(word) : "r"(address) : "memory");
  return word;
}

__device__ inline void fence_for_tma() { asm volatile("fence.proxy.async;" ::: "memory"); }
__device__ inline void exit_thread() { asm volatile("exit;" ::: "memory"); }

// mma.sync, of 16 rows by 8 columns over 16 elements of K.
template <typename Element>
__device__ void multiply(float (&sums)[4], const uint32_t (&rows)[4],
                         const uint32_t (&columns)[2]) {
  internal::ptx::mma<Element>(sums, {{rows[0], rows[1], rows[2], rows[3]}},
                              {{columns[0], 0, columns[1], 0}}, 0);
}

}  // namespace solgemm::test::model::hopper
