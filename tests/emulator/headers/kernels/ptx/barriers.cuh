// The twin of the library's header of this name, which says what each instruction does.
#pragma once

#include <cstdint>

#include "emulator/async_copies.h"
#include "kernels/ptx/threads.cuh"

namespace solgemm::internal::ptx {

using emulator::init_barrier;
using emulator::send_vector;
using emulator::wait_barrier;

inline void fence_barrier_init() {}  // memory has one order

inline void arrive(uint32_t barrier) { emulator::arrive(emulator::own(barrier)); }
inline void arrive_in_cta(uint32_t barrier, int rank) { emulator::arrive(in_cta(barrier, rank)); }
inline void arrive_after_copies(uint32_t barrier) { emulator::arrive_after_async_copies(barrier); }

inline void arrive_expecting(uint32_t barrier, uint32_t bytes) {
  emulator::arrive(emulator::own(barrier), bytes);
}

inline bool phase_is_over(uint32_t barrier, uint32_t parity) {
  return emulator::poll_barrier(barrier, parity);
}

}  // namespace solgemm::internal::ptx
