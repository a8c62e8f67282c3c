// The twin of the library's header of this name, which says what each instruction does.
#pragma once

#include <bit>
#include <cstdint>

#include "emulator/fragments.h"
#include "emulator/tensor_cores.h"
#include "kernels/ptx/numbers.cuh"
#include "kernels/ptx/threads.cuh"

namespace solgemm::internal::ptx {

struct Fragment {
  uint32_t quarter[4];
};

inline Fragment load_fragment(uint32_t source) {
  return std::bit_cast<Fragment>(emulator::load_matrices(source));
}

inline uint32_t transposed(uint32_t pair) { return emulator::transposed_matrix(pair); }

template <typename Element>
void mma(float* sums, const Fragment& weights, const Fragment& tokens, int half) {
  emulator::mma(kIsBf16<Element>, sums, weights.quarter, tokens.quarter[half],
                tokens.quarter[half + 2]);
}

}  // namespace solgemm::internal::ptx
