// The portable kernel's variants, and how a tile lies in shared memory.
#pragma once

#include <array>
#include <cstdint>

#include "plan/geometry.h"
#include "plan/stage_masks.h"

namespace solgemm::internal::portable {

inline constexpr int kFragment = 16;  // an MMA's weight rows, and its depth
inline constexpr int kGroup = 8;      // an MMA's tokens, and the rows that a gate alternates
inline constexpr int kElementSize = 2;

// Twelve warps leave each thread 168 registers.
inline constexpr int kMostConsumers = 8;
inline constexpr int kMostWarps = kMostConsumers + kWarpgroupWarps;

inline constexpr int kMostSharedBytes = 99 * 1024;  // what every GPU from 8.0 on grants
inline constexpr int kMostStages = 16;

// What one consumer warp computes. Only this is compiled in: a tile is any grid of such warps.
struct Variant {
  int rows;
  int tokens;
  int depth;  // elements of K in a stage; a power of two
  WeightFormat format = WeightFormat::kDense;
  bool splits_k = false;  // which needs registers for two sets of accumulators

  [[nodiscard]] SOLGEMM_HOST_DEVICE constexpr int line_bytes() const {
    return depth * kElementSize;
  }
  [[nodiscard]] SOLGEMM_HOST_DEVICE constexpr int boxes() const {
    return depth / packed::kUnitColumns;
  }
  [[nodiscard]] SOLGEMM_HOST_DEVICE constexpr int weight_group_bytes() const {
    return depth * traits_of(format).tile_bytes / packed::kUnitColumns;
  }

  bool operator==(const Variant&) const = default;
};

inline constexpr std::array kVariants = {
    Variant{.rows = 16, .tokens = 16, .depth = 256},
    Variant{.rows = 16, .tokens = 16, .depth = 128, .splits_k = true},
    Variant{.rows = 16, .tokens = 32, .depth = 128, .splits_k = true},
    Variant{.rows = 32, .tokens = 32, .depth = 128, .splits_k = true},
    Variant{.rows = 32, .tokens = 64, .depth = 64},
    Variant{.rows = 48, .tokens = 64, .depth = 32},
    Variant{.rows = 64, .tokens = 64, .depth = 64},
    Variant{.rows = 112, .tokens = 32, .depth = 32},
    Variant{.rows = 16, .tokens = 16, .depth = 256, .format = WeightFormat::kPacked},
    Variant{
        .rows = 16, .tokens = 16, .depth = 128, .format = WeightFormat::kPacked, .splits_k = true},
    Variant{
        .rows = 16, .tokens = 32, .depth = 128, .format = WeightFormat::kPacked, .splits_k = true},
    Variant{.rows = 16, .tokens = 64, .depth = 128, .format = WeightFormat::kPacked},
    Variant{
        .rows = 32, .tokens = 32, .depth = 64, .format = WeightFormat::kPacked, .splits_k = true},
    Variant{.rows = 32, .tokens = 64, .depth = 64, .format = WeightFormat::kPacked},
};

// Shared memory holds the barriers and the stages: tokens, weights, and the masks of packed ones.
struct Geometry {
  Variant warp;
  int rows;
  int tokens;

  [[nodiscard]] constexpr int consumers() const {
    return rows / warp.rows * (tokens / warp.tokens);
  }
  [[nodiscard]] constexpr int token_bytes() const { return tokens * warp.line_bytes(); }
  [[nodiscard]] constexpr int copied_bytes() const {
    return token_bytes() + (rows / kGroup * warp.weight_group_bytes());
  }
  // With room for skewed up rows.
  [[nodiscard]] constexpr TilePlan masked_tile() const { return {.rows = rows, .skewed = true}; }
  [[nodiscard]] constexpr int stage_bytes() const {
    const bool has_masks = warp.format == WeightFormat::kPacked;
    const int masks = has_masks ? StageMasks::of(masked_tile(), warp.boxes()).bytes : 0;
    return copied_bytes() + round_up(masks, kLineBytes);
  }
  // One warpgroup cannot keep up with small stages, with masks, or with unaligned rows.
  [[nodiscard]] constexpr int producers(bool aligned) const {
    const bool has_room = consumers() + (2 * kWarpgroupWarps) <= kMostWarps;
    const bool is_busy = !aligned || warp.format == WeightFormat::kPacked;
    return has_room && (is_busy || copied_bytes() <= 16 * 1024) ? 2 : 1;
  }
  [[nodiscard]] constexpr int shared_bytes(int stages) const {
    return kRingBarrierBytes + (stages * stage_bytes());
  }
};

// Of a chunk of a dense row. Swizzled, so that the same chunk of 8 rows lies in 8 groups of banks.
template <int kLineBytes>
SOLGEMM_HOST_DEVICE constexpr uint32_t chunk_offset(uint32_t row, uint32_t chunk) {
  const uint32_t twist = kLineBytes >= 8 * kVectorBytes ? row % 8 : row / 2 % 4;
  return (row * kLineBytes) + ((chunk ^ twist) * kVectorBytes);
}

}  // namespace solgemm::internal::portable
