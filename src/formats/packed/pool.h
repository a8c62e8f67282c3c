// The masks, which hold the four bits of each weight that its nibble lacks. They are cut into
// vectors, and a pool holds those that are not zero: group by group, in the order of K.
#pragma once

#include <bit>
#include <cstdint>

#include "formats/packed/unit.h"
#include "host_device.h"

namespace solgemm::internal::packed {

// The masks of two neighbouring lanes, so of half a unit's row. They lie as the nibbles do.
struct alignas(16) MaskVector {
  static constexpr int kLanes = 2;
  uint32_t words[kLanes][kSlices / 2];
};

inline constexpr int kUnitVectors = kLanes / MaskVector::kLanes;
inline constexpr int64_t kMostPooledVectors = INT32_MAX;

// Of a group along K: a span has one word of bitmap, and a stretch has one start.
inline constexpr int kSpanBoxes = 2;
inline constexpr int kStretchSpans = 4;
inline constexpr int kStretchBoxes = kStretchSpans * kSpanBoxes;

SOLGEMM_HOST_DEVICE inline uint32_t vectors_in(uint32_t bitmap) {
#ifdef __CUDA_ARCH__
  return __popc(bitmap);
#else
  return std::popcount(bitmap);
#endif
}

SOLGEMM_HOST_DEVICE constexpr uint32_t bits_below(uint32_t vector) { return ~(~0U << vector); }

// No reader goes past `capacity`.
struct Pool {
  const MaskVector* vectors;
  uint32_t capacity;
};

// If its seal is right, the pool is not at the buffer's end but at `address`. Kernels read it at
// run time, so a captured launch follows an update that outgrew the buffer.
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

  [[nodiscard]] SOLGEMM_HOST_DEVICE Pool spill_or(const Pool& own) const {
    const bool sealed = seal == right_seal();
    // NOLINTNEXTLINE(performance-no-int-to-ptr)
    return {sealed ? reinterpret_cast<const MaskVector*>(address) : own.vectors,
            sealed ? capacity : own.capacity};
  }
};

}  // namespace solgemm::internal::packed
