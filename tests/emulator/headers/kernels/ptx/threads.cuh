// The twin of the library's header of this name, which says what each instruction does.
#pragma once

#include <cstdint>

#include "emulator/builtins.h"

namespace solgemm::internal::ptx {

namespace emulator = test::emulator;

using emulator::elect_one;
using emulator::in_cta;
using emulator::wait_for_previous_kernel;

inline int lane() { return emulator::place.lane(); }
inline int warp() { return emulator::place.warp(); }
inline int cluster_rank() { return emulator::place.cluster_rank; }
inline int cluster_size() { return emulator::place.cluster_size; }
inline uint32_t cluster_index() { return emulator::place.cluster_index; }

inline void cluster_arrive_relaxed() { emulator::arrive_on_cluster_barrier(); }
inline void cluster_wait() { emulator::wait_on_cluster_barrier(); }

inline void sync_threads(int barrier_id, uint32_t threads) {
  emulator::sync_named_barrier(barrier_id, static_cast<int>(threads));
}

inline void arrive_threads(int barrier_id, uint32_t threads) {
  emulator::arrive_on_named_barrier(barrier_id, static_cast<int>(threads));
}

inline void let_next_kernel_start() {}
inline void wait_then_let_next_kernel_start() { wait_for_previous_kernel(); }

// Registers are not emulated.

template <int kRegisters>
void grow_registers() {}

template <int kRegisters>
void shrink_registers() {}

template <typename... Values>
void pin(Values&... /*values*/) {}

}  // namespace solgemm::internal::ptx
