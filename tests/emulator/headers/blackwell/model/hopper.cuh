// Found before the model's header of this name, which is in assembly and says what each does.
#pragma once

#include <cstdint>

#include "emulator/tensor_cores.h"
#include "kernels/ptx/barriers.cuh"
#include "kernels/ptx/memory.cuh"
#include "kernels/ptx/numbers.cuh"
#include "kernels/ptx/tma.cuh"

namespace solgemm::test::model::hopper {

inline constexpr int kPolls = 1 << 11;
inline constexpr int kPauseNs = 600;  // most of the emulator's time would go on polls

inline bool test_barrier(uint32_t barrier, uint32_t parity) {
  return emulator::phase_is_over(barrier, parity);
}

using emulator::complete_bytes;

inline uint32_t load_from_cluster(uint32_t address) {
  return *reinterpret_cast<uint32_t*>(emulator::shared_bytes(address, sizeof(uint32_t)));
}

inline void fence_for_tma() {}
inline void exit_thread() { emulator::exit_thread(); }

template <typename Element>
void multiply(float (&sums)[4], const uint32_t (&rows)[4], const uint32_t (&columns)[2]) {
  emulator::mma(internal::kIsBf16<Element>, sums, rows, columns[0], columns[1]);
}

}  // namespace solgemm::test::model::hopper
