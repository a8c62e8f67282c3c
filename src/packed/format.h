// Lossless 12-bit bf16 weights, for the host and for every kernel. docs/packed.md draws the format.
//
// A weight keeps its low byte. Its high byte becomes a nibble: the sign, and an offset of 0 to 7
// from its row's base. A weight outside that window is an exception: its offset is 0, and a list
// gives it a base of its own.
#pragma once

#include <cstdint>

#include "host_device.h"
#include "integers.h"

namespace solgemm::internal::packed {

// A unit is a group of 8 rows by a box of 64 columns, in the order of an MMA's A fragment: each of
// 32 lanes has 4 weights of each of the 4 slices. All the low bytes come first, then the nibbles.
inline constexpr int kUnitRows = 8;
inline constexpr int kUnitColumns = 64;
inline constexpr int kLanes = 32;
inline constexpr int kSlices = 4;
inline constexpr int kLaneWeights = 16;
inline constexpr int kUnitWeights = kLanes * kLaneWeights;
inline constexpr int kUnitBytes = kUnitWeights * 3 / 2;

inline constexpr int kWindow = 8;
inline constexpr int kMagnitudes = 128;  // of a high byte

// An exception is 32 bits: its box within the span, its place in the unit, and its base. Each
// group has a sorted list of them for each span of boxes.
inline constexpr int kPlaceShift = 8;
inline constexpr int kBoxShift = 17;
inline constexpr int kSpanBoxes = 1 << 14;
inline constexpr int64_t kSpanColumns = int64_t{kSpanBoxes} * kUnitColumns;
inline constexpr uint32_t kNoException = ~0U;  // sorts after every real one
inline constexpr int64_t kMostExceptions = INT32_MAX;

SOLGEMM_HOST_DEVICE constexpr int row_of_place(uint32_t place) { return place / 64; }

SOLGEMM_HOST_DEVICE constexpr int column_of_place(uint32_t place) {
  return (place / 4 % 4 * 16) + (place / 2 % 2 * 8) + (place / 16 % 4 * 2) + (place % 2);
}

// Where the parts of a buffer start, in bytes. Only the last, the exceptions, depends on the
// values.
struct Layout {
  int64_t groups = 0;
  int64_t boxes = 0;

  SOLGEMM_HOST_DEVICE static constexpr Layout of(int64_t rows, int64_t columns) {
    return {ceil_div<int64_t>(rows, kUnitRows), ceil_div<int64_t>(columns, kUnitColumns)};
  }

  [[nodiscard]] SOLGEMM_HOST_DEVICE constexpr int64_t spans() const {
    return ceil_div<int64_t>(boxes, kSpanBoxes);
  }
  [[nodiscard]] SOLGEMM_HOST_DEVICE constexpr int64_t lists() const { return groups * spans(); }

  // K is outermost, so that all SMs read one region of DRAM together.
  [[nodiscard]] SOLGEMM_HOST_DEVICE constexpr int64_t unit(int64_t group, int64_t box) const {
    return ((box * groups) + group) * kUnitBytes;
  }
  // A byte for each row.
  [[nodiscard]] SOLGEMM_HOST_DEVICE constexpr int64_t bases() const { return unit(0, boxes); }
  // The index of each list's first exception, and of the last one's end.
  [[nodiscard]] SOLGEMM_HOST_DEVICE constexpr int64_t starts() const {
    return bases() + (groups * kUnitRows);
  }
  [[nodiscard]] SOLGEMM_HOST_DEVICE constexpr int64_t exceptions() const {
    return starts() + (4 * (lists() + 1));
  }
  [[nodiscard]] SOLGEMM_HOST_DEVICE constexpr int64_t bytes(int64_t exception_count) const {
    return exceptions() + (4 * exception_count);
  }
};

// A word of nibbles serves two slices. The odd one's are rotated, so that one mask finds both.
inline constexpr uint32_t kNibbleMask = 0x87878787;

// The high bytes of a lane's slice, exceptions aside. `bases` has the row's base in every byte.
SOLGEMM_HOST_DEVICE constexpr uint32_t high_bytes(uint32_t nibbles, int slice, uint32_t bases) {
  return ((slice % 2 == 0 ? nibbles : (nibbles >> 4) | (nibbles << 28)) & kNibbleMask) + bases;
}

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
