// The 12 bits that every packed weight has.
#pragma once

#include <cstdint>

#include "host_device.h"
#ifdef __CUDACC__
#include "kernels/ptx/bits.cuh"
#endif

namespace solgemm::internal::packed {

// A unit is a group of 8 rows by a box of 64 columns, in the order of an MMA's A fragment: each of
// 32 lanes has 4 weights of each of the 4 slices, all in one row.
inline constexpr int kUnitRows = 8;
inline constexpr int kUnitColumns = 64;
inline constexpr int kLanes = 32;
inline constexpr int kRowLanes = kLanes / kUnitRows;
inline constexpr int kSlices = 4;
inline constexpr int kLaneWeights = 16;

inline constexpr int kWindow = 8;
inline constexpr int kMagnitudes = 128;  // of a high byte

struct alignas(8) LaneWeights {
  uint32_t low_bytes[kSlices];
  uint32_t nibbles[kSlices / 2];
};

inline constexpr int kRowBytes = kRowLanes * sizeof(LaneWeights);
inline constexpr int kUnitBytes = kUnitRows * kRowBytes;

SOLGEMM_HOST_DEVICE constexpr int row_of_lane(int lane) { return lane / kRowLanes; }

// Of a lane's `i`th weight.
SOLGEMM_HOST_DEVICE constexpr int column_of(int lane, int i) {
  return (i / 2 * 8) + (lane % kRowLanes * 2) + (i % 2);
}

// A slice's four high bytes, less the row's base in every byte, make its word of differences. A
// weight in the window has only these bits there: its sign, and its offset. They are its nibble.
inline constexpr uint32_t kNibbleBits = 0x87878787;

// One word holds the nibbles of two slices, and another their masks. The odd slice's differences
// are rotated by four bits, so that they take the places that the even one's leave.
struct TwoSlices {
  uint32_t nibbles;
  uint32_t masks;

  SOLGEMM_HOST_DEVICE static TwoSlices of(uint32_t even, uint32_t odd) {
    const uint32_t rotated = (odd << 4) | (odd >> 28);
    return {mixed(even, rotated), mixed(rotated, even)};
  }

  [[nodiscard]] SOLGEMM_HOST_DEVICE uint32_t differences(int slice) const {
    const uint32_t rotated = mixed(masks, nibbles);
    return slice % 2 == 0 ? mixed(nibbles, masks) : (rotated >> 4) | (rotated << 28);
  }

 private:
  SOLGEMM_HOST_DEVICE static uint32_t mixed(uint32_t in_nibble_bits, uint32_t in_others) {
#ifdef __CUDA_ARCH__
    return ptx::select_bits(kNibbleBits, in_nibble_bits, in_others);
#else
    return (in_nibble_bits & kNibbleBits) | (in_others & ~kNibbleBits);
#endif
  }
};

SOLGEMM_HOST_DEVICE constexpr uint32_t in_every_byte(uint32_t base) { return base * 0x01010101U; }

// The two weights that a lane has of the lower or upper half of a slice.
SOLGEMM_HOST_DEVICE inline uint32_t weight_pair(uint32_t low, uint32_t high, int half) {
#ifdef __CUDA_ARCH__
  return __byte_perm(low, high, half == 0 ? 0x5140 : 0x7362);
#else
  const auto spread = [half](uint32_t bytes) {
    const uint32_t two = bytes >> (16 * half);
    return (two & 0xff) | ((two & 0xff00) << 8);
  };
  return spread(low) | (spread(high) << 8);
#endif
}

}  // namespace solgemm::internal::packed
