// A warp's 8 x 8 matrices of 16-bit elements. Lane l holds elements 2 * (l % 4) and the next of row
// l / 4, in one word.
#pragma once

#include <array>
#include <cstdint>

namespace solgemm::test::emulator {

using FourMatrices = std::array<uint32_t, 4>;

// ldmatrix and stmatrix. Lane l gives the address of row l % 8 of matrix l / 8.
FourMatrices load_matrices(uint32_t address);
void store_matrices(uint32_t address, const FourMatrices& matrices, bool transposed);

// movmatrix.
uint32_t transposed_matrix(uint32_t pair);

}  // namespace solgemm::test::emulator
