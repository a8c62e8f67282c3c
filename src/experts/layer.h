// A call of a mixture-of-experts layer, whose arguments have been checked. docs/experts.md says how
// it runs.
#pragma once

#include <cstdint>
#include <variant>

#include "experts/slots.h"
#include "problem.h"

namespace solgemm::internal::experts {

struct Sizes {
  int tokens = 0;
  int top_k = 0;
  int experts = 0;
  int hidden = 0;
  int intermediate = 0;

  [[nodiscard]] constexpr int slots() const { return tokens * top_k; }
  // At most, however the tokens are routed.
  [[nodiscard]] constexpr int token_tiles(int tile_tokens) const {
    const int chosen = slots() < experts ? slots() : experts;
    return chosen + ((slots() - chosen) / tile_tokens);
  }
};

// A layer is two grouped products, one after the other.
enum Product : uint8_t { kGateUp, kDown };

// All that a plan may depend on.
struct LayerShape : Sizes {
  solgemm_dtype dtype = SOLGEMM_F16;
  Epilogue activation{};
  WeightFormat formats[2] = {};
  // Each stack is one tall matrix with gaps: experts lie whole groups of rows apart, and not too
  // far.
  bool is_tall = true;

  // They then have a row for each place.
  [[nodiscard]] constexpr bool keeps_preactivations() const {
    return activation.gate_preactivations != nullptr;
  }

  // One expert's, as if it had every slot.
  [[nodiscard]] constexpr Shape of(Product product) const {
    return {.m = slots(),
            .n = product == kGateUp ? intermediate : hidden,
            .k = product == kGateUp ? hidden : intermediate,
            .dtype = dtype,
            .epilogue = product == kGateUp ? activation : Epilogue{},
            .format = formats[product]};
  }
};

// One expert's tokens are cut into tiles, and up to 8 of those make a band. They meet each weight
// at about the same time, so that it leaves DRAM once for them. Each tile has such a record.
struct alignas(16) TokenTile {
  static constexpr int kBandTiles = 8;
  static constexpr int kFewestTokens = 8;

  int expert;
  int band_start;   // the place of the band's first slot
  int band_tokens;  // 0 if there is no such tile
  int in_band;
};

inline constexpr int kNoPlace = -1;           // of a slot with no expert
inline constexpr int kSpreadPlace = 1 << 30;  // is added to one that gets a copy of its token

// Offsets in bytes. A slot's place is its number once the slots are sorted by expert.
struct ScratchLayout {
  int64_t token_tiles;  // a TokenTile for each
  int64_t places;       // an int for each slot: its place
  int64_t tokens;       // an int for each place: its token
  int64_t activated;    // a row of `intermediate` for each place
  int64_t results;      // a row of `hidden` for each place; at first, the spread tokens
  int64_t bytes;

  static ScratchLayout of(const Sizes& sizes);
};

struct Scratch {
  TokenTile* token_tiles;
  int* places;
  int* tokens;
  uint16_t* activated;
  uint16_t* results;
};

struct DenseStack {
  InputMatrix first;
  int64_t expert_stride = 0;
};

using AnyStack = std::variant<DenseStack, packed::Stack>;

struct Layer {
  LayerShape shape;
  InputMatrix x;
  uint16_t* y = nullptr;
  int64_t y_stride = 0;
  AnyStack stacks[2];
  SlotValues ids;
  SlotValues weights;
  Scratch scratch{};
  void* stream = nullptr;

  // With one expert's weights, from and to the rows of all places. The tokens of gate and up are x,
  // from which a place's row must be gathered.
  [[nodiscard]] Problem problem(Product product, int expert = 0) const;

  // From one expert to the next.
  [[nodiscard]] int64_t expert_bytes(Product product) const;
  [[nodiscard]] int64_t row_bytes(Product product) const;
};

// Both throw a Failure that names the argument at fault.
Sizes checked_sizes(const solgemm_experts_args& args);
Layer checked_layer(const solgemm_experts_args& args);

}  // namespace solgemm::internal::experts
