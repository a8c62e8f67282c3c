// Found before the model's header of this name, which is in assembly and says what each does.
#pragma once

#include <array>
#include <bit>
#include <cstdint>

#include "kernels/ptx/barriers.cuh"
#include "kernels/ptx/memory.cuh"
#include "kernels/ptx/numbers.cuh"
#include "kernels/ptx/threads.cuh"
#include "kernels/ptx/tma.cuh"

namespace solgemm::test::model::hopper {

using emulator::shared;

inline constexpr int kPolls = 1 << 13;

inline bool test_barrier(uint32_t barrier, uint32_t parity) {
  return shared.barrier(emulator::own(barrier)).is_over(parity);
}

inline void complete_bytes(uint32_t barrier, uint32_t bytes) {
  shared.barrier(barrier).complete(static_cast<int>(bytes));
}

inline uint32_t load_from_cluster(uint32_t address) { return shared.load<uint32_t>(address); }
inline void fence_for_tma() {}
inline void exit_thread() { emulator::exit_thread(); }

template <typename Element>
float value_of(uint16_t bits) {
  static const auto values = [] {
    std::array<float, 1 << 16> all{};
    for (size_t i = 0; i < all.size(); ++i)
      all[i] = std::bit_cast<Element>(static_cast<uint16_t>(i));
    return all;
  }();
  return values[bits];
}

// Adds in the order of K, in fp32. No tensor core rounds quite so.
template <typename Element>
void multiply(float (&sums)[4], const uint32_t (&rows)[4], const uint32_t (&columns)[2]) {
  struct Operands {
    float* sums;
    const uint32_t* rows;
    const uint32_t* columns;
  } operands{sums, rows, columns};
  const auto instruction = [](const emulator::Lanes& lanes) {
    float a[16][16];  // by K, as b
    float b[16][8];
    float c[8][16];
    const auto for_each_element = [&](const auto& use) {
      for (int lane = 0; lane < emulator::kWarpLanes; ++lane) {
        for (int i = 0; i < 4; ++i) {
          use(*static_cast<Operands*>(lanes[lane]), i, lane / 4, (lane % 4 * 2) + (i % 2));
        }
      }
    };
    for_each_element([&](const Operands& own, int i, int group, int index) {
      const int shift = i % 2 * 16;
      const int late = i / 2 * 8;
      a[index][group + late] = value_of<Element>(own.rows[i / 2] >> shift);
      a[index + 8][group + late] = value_of<Element>(own.rows[2 + (i / 2)] >> shift);
      b[index + late][group] = value_of<Element>(own.columns[i / 2] >> shift);
      c[index][group + late] = own.sums[i];
    });
    for (int n = 0; n < 8; ++n) {
      for (int k = 0; k < 16; ++k) {
        for (int m = 0; m < 16; ++m) c[n][m] += a[k][m] * b[k][n];
      }
    }
    for_each_element([&](const Operands& own, int i, int group, int index) {
      own.sums[i] = c[index][group + (i / 2 * 8)];
    });
  };
  emulator::with_whole_warp(instruction, &operands);
}

}  // namespace solgemm::test::model::hopper
