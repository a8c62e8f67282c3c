// Lossless 12-bit bf16 weights, for the host and for every kernel. docs/packed.md draws the format.
//
// A weight keeps its low byte. Its high byte becomes a nibble: the sign, and an offset of 0 to 7
// from its row's base. A weight outside that window is an exception: its offset gives the right
// low three bits, and a list says which of the next four to flip.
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

// A kernel's XOR masks for 16 rows by a box: a nibble for each weight.
inline constexpr int kMaskBytes = kUnitWeights;

inline constexpr int kWindow = 8;
inline constexpr int kMagnitudes = 128;  // of a high byte

// Each 8 groups have a list of exceptions for each span of boxes, sorted by box.
inline constexpr int kListGroups = 8;
inline constexpr int kListRows = kListGroups * kUnitRows;
inline constexpr int kSpanBoxes = 1 << 14;
inline constexpr int64_t kSpanColumns = int64_t{kSpanBoxes} * kUnitColumns;
inline constexpr int64_t kMostExceptions = INT32_MAX;

SOLGEMM_HOST_DEVICE constexpr int row_of_lane(int lane) { return lane / 4; }

// Of a lane's `i`th weight.
SOLGEMM_HOST_DEVICE constexpr int column_of(int lane, int i) {
  return (i / 2 * 8) + (lane % 4 * 2) + (i % 2);
}

// From the top: its box in the span, its group in the list, the word of the unit's nibbles and the
// nibble of that word that are its own, and the bits to flip.
struct Exception {
  static constexpr uint32_t kNone = ~0U;  // sorts after every real one

  uint32_t bits;

  // Of a lane's `i`th weight.
  SOLGEMM_HOST_DEVICE static constexpr Exception of(uint32_t box, uint32_t group, uint32_t lane,
                                                    uint32_t i, uint32_t xor_bits) {
    const uint32_t word = (2 * lane) + (i / 8);
    const uint32_t nibble = (i % 4 * 2) + (i / 4 % 2);
    return {(box << 16) | (group << 13) | (word << 7) | (nibble << 4) | (xor_bits / kWindow)};
  }

  [[nodiscard]] SOLGEMM_HOST_DEVICE constexpr bool before(uint32_t box) const {
    return bits < box << 16;
  }
  [[nodiscard]] SOLGEMM_HOST_DEVICE constexpr uint32_t box() const { return bits >> 16; }
  [[nodiscard]] SOLGEMM_HOST_DEVICE constexpr uint32_t group() const { return (bits >> 13) % 8; }
  [[nodiscard]] SOLGEMM_HOST_DEVICE constexpr uint32_t word() const { return (bits >> 7) % 64; }
  [[nodiscard]] SOLGEMM_HOST_DEVICE constexpr uint32_t nibble() const { return (bits >> 4) % 8; }
  // Of the high byte.
  [[nodiscard]] SOLGEMM_HOST_DEVICE constexpr uint32_t xor_bits() const {
    return bits % 16 * kWindow;
  }

  [[nodiscard]] SOLGEMM_HOST_DEVICE constexpr uint32_t row_in_list() const {
    return (group() * kUnitRows) + row_of_lane(word() / 2);
  }
  [[nodiscard]] SOLGEMM_HOST_DEVICE constexpr uint32_t column_in_span() const {
    const int i = (word() % 2 * 8) + (nibble() % 2 * 4) + (nibble() / 2);
    return (box() * kUnitColumns) + column_of(word() / 2, i);
  }
};

// The exceptions of all of a buffer's lists. No reader goes past `capacity`.
struct ExceptionArray {
  const uint32_t* entries;
  uint32_t capacity;
};

// If its seal is right, the exceptions are not at the buffer's end but at `address`. Kernels read
// it at run time, so a captured launch follows an update that outgrew the buffer.
struct alignas(16) SpillHeader {
  uint64_t address;
  uint32_t capacity;
  uint32_t seal;

  // All four constants are odd, so no memory that repeats one word, zero included, is sealed.
  [[nodiscard]] SOLGEMM_HOST_DEVICE constexpr uint32_t right_seal() const {
    return (static_cast<uint32_t>(address) * 0x9e3779b1U) +
           (static_cast<uint32_t>(address >> 32) * 0x85ebca6bU) + (capacity * 0xc2b2ae35U) +
           0x27d4eb2fU;
  }

  [[nodiscard]] SOLGEMM_HOST_DEVICE ExceptionArray spill_or(const ExceptionArray& own) const {
    const bool sealed = seal == right_seal();
    // NOLINTNEXTLINE(performance-no-int-to-ptr)
    return {sealed ? reinterpret_cast<const uint32_t*>(address) : own.entries,
            sealed ? capacity : own.capacity};
  }
};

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
  [[nodiscard]] SOLGEMM_HOST_DEVICE constexpr int64_t lists() const {
    return ceil_div<int64_t>(groups, kListGroups) * spans();
  }

  // K is outermost, so that all SMs read one region of DRAM together.
  [[nodiscard]] SOLGEMM_HOST_DEVICE constexpr int64_t unit(int64_t group, int64_t box) const {
    return ((box * groups) + group) * kUnitBytes;
  }
  [[nodiscard]] SOLGEMM_HOST_DEVICE constexpr int64_t header() const { return unit(0, boxes); }
  // A byte for each row.
  [[nodiscard]] SOLGEMM_HOST_DEVICE constexpr int64_t bases() const {
    return header() + int64_t{sizeof(SpillHeader)};
  }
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

SOLGEMM_HOST_DEVICE constexpr uint32_t rotated_for(int slice, uint32_t word) {
  return slice % 2 == 0 ? word : (word >> 4) | (word << 28);
}

// The high bytes of a lane's slice, exceptions aside. `bases` has the row's base in every byte.
SOLGEMM_HOST_DEVICE constexpr uint32_t high_bytes(uint32_t nibbles, int slice, uint32_t bases) {
  return (rotated_for(slice, nibbles) & kNibbleMask) + bases;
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
