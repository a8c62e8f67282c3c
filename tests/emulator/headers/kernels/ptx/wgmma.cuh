// The twin of the library's header of this name, which says what each instruction does.
#pragma once

#include <cstdint>

#include "emulator/tensor_cores.h"
#include "kernels/ptx/numbers.cuh"
#include "kernels/ptx/threads.cuh"

namespace solgemm::internal::ptx {

inline void wgmma_fence() { emulator::fence_wgmmas(); }
inline void wgmma_commit() { emulator::commit_wgmmas(); }

template <int kRunning>
void wgmma_wait() {
  emulator::wait_for_wgmmas(kRunning);
}

template <typename Element, int kSums>
void wgmma(float (&sums)[kSums], uint64_t rows, uint64_t columns, int accumulate) {
  emulator::start_wgmma({.bf16 = kIsBf16<Element>,
                         .width = 2 * kSums,
                         .sums = sums,
                         .a_descriptor = rows,
                         .b_descriptor = columns,
                         .accumulate = accumulate != 0});
}

template <int kSums>
void wgmma_bf16(float (&sums)[kSums], const uint32_t (&rows)[4], uint64_t columns, int accumulate) {
  emulator::start_wgmma({.bf16 = true,
                         .width = 2 * kSums,
                         .sums = sums,
                         .a_registers = rows,
                         .b_descriptor = columns,
                         .accumulate = accumulate != 0});
}

}  // namespace solgemm::internal::ptx
