// The kernels that are built for experts. One serves both of a layer's products.
#pragma once

#include <array>

#include "plan/hopper/geometry.h"
#include "plan/portable/geometry.h"

namespace solgemm::internal::experts {

struct HopperVariant {
  int tokens;
  int boxes;  // in a stage; a dense kernel with one width takes longer ones too
};

inline constexpr std::array<HopperVariant, 6> kHopperVariants{
    {{8, 2}, {16, 2}, {32, 2}, {64, 2}, {128, 1}, {256, 1}}};

// These also have narrower MMAs, for a tile of fewer tokens. Their dense stages are one box long.
inline constexpr int kNarrowestWithTails = 128;

// These can also write the preactivations. The ones for decoding have no registers for that.
inline constexpr int kNarrowestForTraining = 128;

constexpr TileDemand hopper_demand(const Plan& plan) {
  TileDemand demand = hopper::tile_demand(plan);
  demand.result_bytes = hopper::consumers(plan) * kWriterBytes;  // no results are parked
  return demand;
}

// A tile of `tokens`, and what each of its warps computes, in either format.
struct PortableVariant {
  int tokens;
  int warp;  // in kPortableWarps
};

inline constexpr std::array kPortableWarps = {
    portable::Variant{.rows = 16, .tokens = 16, .depth = 128},
    portable::Variant{.rows = 32, .tokens = 32, .depth = 128},
    portable::Variant{.rows = 32, .tokens = 64, .depth = 64}};

inline constexpr std::array<PortableVariant, 4> kPortableVariants{
    {{16, 0}, {32, 1}, {64, 1}, {128, 2}}};

constexpr portable::Variant portable_warp(int index, WeightFormat format) {
  const portable::Variant& warp = kPortableWarps[index];
  return {warp.rows, warp.tokens, warp.depth, format};
}

// Each CTA lists its tiles in shared memory, and an empty one after them.
inline constexpr int kListedTiles = 127;
inline constexpr int kListEntryBytes = 16;
inline constexpr int kListBytes = (kListedTiles + 1) * kListEntryBytes;

}  // namespace solgemm::internal::experts
