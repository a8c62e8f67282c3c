// Tensor maps and the copies that use them: tiles of 16-bit elements with the 128-byte swizzle, or
// of 64-bit words with none.
#pragma once

#include <cuda.h>

#include <array>
#include <cstdint>

namespace solgemm::test::emulator {

inline constexpr int kMostDimensions = 5;
using Coordinates = std::array<int, kMostDimensions>;

// The driver's function, with the limits that its manual gives.
decltype(cuTensorMapEncodeTiled) encode_tensor_map;

CUtensorMapL2promotion promotion_of(const CUtensorMap& map);

// The destination holds NaN until the box lands, some time later.
void start_copy(const CUtensorMap& encoded, int dimensions, Coordinates corner,
                uint32_t destination, uint32_t barrier);

// To the same places in each CTA whose bit is set. Each gets it at a time of its own.
void start_multicast(const CUtensorMap& encoded, int dimensions, Coordinates corner,
                     uint32_t destination, uint32_t barrier, uint32_t ctas);

}  // namespace solgemm::test::emulator
